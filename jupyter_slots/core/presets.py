"""The presets that a site has until it names its own."""

from .slots import Slots, parse_amounts
from .views import Preset

DEFAULT_PRESET = "small"

_SIZES = {"small": (1, "2G", "0.5"), "medium": (2, "4G", "1"), "large": (4, "8G", "2")}

BUILT_IN_PRESETS = [
    Preset(
        name=f"{name}-gpu" if with_gpu else name,
        slots=Slots(parse_amounts({"cpu": cpu, "mem": mem, "gpu": gpu if with_gpu else 0})),
    )
    for with_gpu in (False, True)
    for name, (cpu, mem, gpu) in _SIZES.items()
]
