"""Gives each kernel random numbers of its own, although its modules were imported only once."""

from __future__ import annotations

import gc
import random
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

from .patching import patched

LARGEST_TYPED_SEED = 2**40  # PyTorch takes 64 bits from the system


class Seeds:
    """Finds the generators that imports seeded by chance. One that was given a seed keeps it.

    Python itself seeds the functions of `random` after each fork.
    """

    def __init__(self) -> None:
        self.is_fixed = False
        """An import has given those functions a seed, which a fork would undo."""
        self._entropy: set[int] = set()
        self._pythons: dict[int, random.Random] = {}
        self._numpys: list[Any] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        urandom, seed_all, seed_one = vars(random)["_urandom"], random.seed, random.Random.seed

        def note_entropy(size: int) -> bytes:
            entropy: bytes = urandom(size)
            self._entropy.add(int.from_bytes(entropy, "big"))
            return entropy

        def note_seed_of_all(a: Any = None, version: int = 2) -> None:
            self.is_fixed |= a is not None
            seed_all(a, version)

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._pythons.pop(id(generator), None)
            if a is None:
                self._pythons[id(generator)] = generator
            seed_one(generator, a, version)

        with ExitStack() as stack:
            stack.enter_context(patched(random, "_urandom", note_entropy))
            stack.enter_context(patched(random, "seed", note_seed_of_all))
            stack.enter_context(patched(random.Random, "seed", seed))
            yield

    def note(self) -> None:
        """Call it once the imports are done."""
        numpy = sys.modules.get("numpy.random")
        kind = getattr(numpy, "BitGenerator", None)
        if numpy and kind:
            shared = numpy.mtrand._rand._bit_generator
            for each in gc.get_objects():
                # `seed(42)` leaves it no sequence.
                sequence = issubclass(type(each), kind) and each._seed_seq
                entropy = getattr(sequence, "entropy", None)
                if isinstance(entropy, int) and (each is shared or entropy in self._entropy):
                    self._numpys.append(each)

    def renew(self) -> None:
        for generator in list(self._pythons.values()):
            random.Random.seed(generator)
        for bits in self._numpys:
            bits.state = type(bits)().state
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        if torch and torch.initial_seed() > LARGEST_TYPED_SEED:
            torch.seed()  # not the module's function, which has work queued for CUDA
