"""The random number generators of PyTorch, CUDA, Python and NumPy, behind one interface.

The state of each is bytes of a fixed size, so that the members can exchange it in a tensor.
"""

import math
import random
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from regroup.errors import Invalid
from regroup.torch.hashing import stable_hash, tensor_bytes
from regroup.torch.packing import pack, unpack

try:
    import numpy
except ImportError:  # PyTorch works without it
    numpy = None

# Both are a Mersenne Twister's 624 words and its index, and then a Gaussian that was drawn ahead, if any.
_PYTHON_STATE = struct.Struct("625Id")
_NUMPY_STATE = struct.Struct("2496siid")
# The state of a script's own NumPy generator is a padded pickle. A Mersenne Twister's is the largest.
_NUMPY_PICKLE_BYTES = 3072
# Each adds up to 5 kB for each member to every commit.
_SCRIPT_RNGS_MAX = 32


class _Rng(NamedTuple):
    get_state: Callable[[], bytes]
    set_state: Callable[[bytes], None]
    seed: Callable[[int], object]


def _get_python_state(generator: Any) -> bytes:
    _, words, gaussian = generator.getstate()
    if gaussian is None:
        gaussian = math.nan
    return _PYTHON_STATE.pack(*words, gaussian)


def _set_python_state(generator: Any, state: bytes) -> None:
    *words, gaussian = _PYTHON_STATE.unpack(state)
    if math.isnan(gaussian):
        gaussian = None
    generator.setstate((random.Random.VERSION, tuple(words), gaussian))


def _python_rng(generator: Any) -> _Rng:
    """Of a random.Random, or of the module, which has the same methods."""
    return _Rng(partial(_get_python_state, generator), partial(_set_python_state, generator), generator.seed)


def _get_numpy_state() -> bytes:
    _, words, *rest = numpy.random.get_state()
    return _NUMPY_STATE.pack(words.tobytes(), *rest)


def _set_numpy_state(state: bytes) -> None:
    words, *rest = _NUMPY_STATE.unpack(state)
    numpy.random.set_state(("MT19937", numpy.frombuffer(words, numpy.uint32), *rest))


def _seed_numpy(seed: int) -> None:
    numpy.random.seed(seed % 2**32)


def _torch_rng(generator: torch.Generator) -> _Rng:
    def get_state() -> bytes:
        return tensor_bytes(generator.get_state())

    def set_state(state: bytes) -> None:
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

    return _Rng(get_state, set_state, generator.manual_seed)


def _own_numpy_rng(generator: Any) -> _Rng:
    """Of a Generator or a RandomState. Both give their state as a dict."""
    is_legacy = isinstance(generator, numpy.random.RandomState)

    def get_state() -> bytes:
        state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
        pickled = pack(state).pickled
        assert len(pickled) <= _NUMPY_PICKLE_BYTES
        return pickled.ljust(_NUMPY_PICKLE_BYTES, b"\0")

    def set_state(padded: bytes) -> None:
        state = unpack(padded, lambda _: None)
        if is_legacy:
            generator.set_state(state)
        else:
            generator.bit_generator.state = state

    def seed(number: int) -> None:
        if is_legacy:
            generator.seed(number % 2**32)
        else:
            generator.bit_generator.state = type(generator.bit_generator)(number).state

    return _Rng(get_state, set_state, seed)


def rng_of(value: Any) -> _Rng | None:
    """Goes by the exact type, since a subclass such as SystemRandom may have no state."""
    if type(value) is torch.Generator:
        return _torch_rng(value)
    if type(value) is random.Random:
        return _python_rng(value)
    if numpy is not None and type(value) in (numpy.random.Generator, numpy.random.RandomState):
        return _own_numpy_rng(value)
    return None


class Rngs:
    """The global generators on the host and on the given GPUs, and then those of the script.

    Attributes:
        script_names: The variables that hold the script's own.
    """

    def __init__(self, gpus: list[int]) -> None:
        self.script_names: list[str] = []
        self._rngs = [_torch_rng(torch.default_generator), _python_rng(random)]
        if numpy is not None:
            self._rngs.append(_Rng(_get_numpy_state, _set_numpy_state, _seed_numpy))
        for gpu in gpus:
            self._rngs.append(_torch_rng(torch.cuda.default_generators[gpu]))

    def add_from(self, variables: dict[str, Any]) -> None:
        """Takes on each generator among the script's variables once, in an order that all members share."""
        seen = set()
        for name in sorted(variables):
            rng = rng_of(variables[name])
            if rng is not None and id(variables[name]) not in seen:
                seen.add(id(variables[name]))
                self.script_names.append(name)
                self._rngs.append(rng)
        if len(self.script_names) > _SCRIPT_RNGS_MAX:
            raise Invalid(f"the script has more than {_SCRIPT_RNGS_MAX} random generators of its own")

    def get_states(self) -> list[bytes]:
        return [rng.get_state() for rng in self._rngs]

    def set_states(self, states: list[bytes]) -> None:
        for rng, state in zip(self._rngs, states, strict=True):
            rng.set_state(state)

    def get_states_by_name(self) -> dict[str, bytes]:
        return dict(zip(self._names(), self.get_states(), strict=True))

    def set_states_by_name(self, states: dict[str, bytes]) -> None:
        """A generator that is not named stays as it is."""
        for name, rng in zip(self._names(), self._rngs, strict=True):
            if name in states:
                rng.set_state(states[name])

    def derive_new_seeds(self, salt: int) -> None:
        """Seeds each generator from its own state, so that those of two members stay equal, or different."""
        for rng in self._rngs:
            rng.seed(stable_hash(rng.get_state(), salt))

    def _names(self) -> list[str]:
        global_count = len(self._rngs) - len(self.script_names)
        return [f"global generator {index}" for index in range(global_count)] + self.script_names

    def seed(self, seed: int) -> None:
        global_count = len(self._rngs) - len(self.script_names)
        for rng in self._rngs[:global_count]:
            rng.seed(seed)
        # Two of one kind would otherwise draw the same numbers.
        for offset, rng in enumerate(self._rngs[global_count:], start=1):
            rng.seed(seed + offset)
