"""Finding an agent's spares by their folders."""

from jupyter_slots.core.messages import Phase
from tests.waiting import wait_for

# Its parent is a preloader that was told to wait, as only a spare's is.
FORKED_FROM_SPARE = "float(__import__('psutil').Process().parent().cmdline()[-2]) > 0"


def warm_folders(site, count=1):
    """Wait until so many spares have done their imports."""

    def ready():
        runs = [path for path in site.state.glob("run/*") if not has_record(site, path.name)]
        found = [path for path in runs if (path / "io" / f"{path.name}.0.exit").exists()]
        return len(found) == count and found

    return wait_for(ready)


def has_record(site, sandbox_id):
    return any(sandbox_id in path.read_text() for path in site.state.glob("kernels/[!.]*.json"))


def warmed(site, **fields):
    """The folder of a spare for plans with these fields."""
    site.stop(site.reach(site.launch(**fields), Phase.RUNNING))
    return warm_folders(site)[0]


def sandbox_of(site, plan):
    return site.reach(plan, Phase.RUNNING).endpoint.path.split("/")[-3]
