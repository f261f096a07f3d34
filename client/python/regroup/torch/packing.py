"""Turns a state_dict into plain data: a pickle that can name no code, with the tensors kept beside it.

The tensors stay out of the pickle so that they can be sent one at a time, with no second copy of the state.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch

from regroup.errors import Invalid

# All that a pickle may call, by module. Each only makes a value.
_ALLOWED_CONSTRUCTORS = {
    "builtins": "bool bytearray complex dict float frozenset int list range set slice str",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime timedelta timezone",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.core.multiarray": "_reconstruct scalar",
    "pathlib": "PosixPath",
    "pathlib._local": "PosixPath",
    "torch": "Size device",
    "torch._utils": "_rebuild_sparse_tensor",
    "torch.serialization": "_get_layout",
}


@runtime_checkable
class Stateful(Protocol):
    """Anything with PyTorch's two methods for saving and loading, such as a module or an optimizer."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class TensorSpec(NamedTuple):
    """What stands for a tensor in the pickle."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_cuda: bool


class Packed(NamedTuple):
    pickled: bytes
    tensors: list[torch.Tensor]  # in the order in which unpacking asks for them


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, stand_in_for: Callable[[torch.Tensor], Any]) -> None:
        super().__init__(file, protocol=4)
        self._stand_in_for = stand_in_for

    def persistent_id(self, item: Any) -> Any:
        # A sparse tensor is pickled as its indices and its values, which then come here.
        if not isinstance(item, torch.Tensor) or item.layout != torch.strided:
            return None
        return self._stand_in_for(item)


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, tensor_for: Callable[[Any], Any], rebuilds_sparse: bool) -> None:
        super().__init__(io.BytesIO(pickled))
        self._rebuilds_sparse = rebuilds_sparse
        self._tensor_for = tensor_for

    def persistent_load(self, stand_in: Any) -> Any:
        return self._tensor_for(stand_in)

    def find_class(self, module: str, name: str) -> Any:
        is_dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        is_allowed = name in _ALLOWED_CONSTRUCTORS.get(module, "").split()
        if not is_dtype and not is_allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is code")
        if name == "_rebuild_sparse_tensor" and not self._rebuilds_sparse:
            return lambda _layout, parts: parts
        return super().find_class(module, name)


def pickle_outline(value: Any, stand_in_for: Callable[[torch.Tensor], Any]) -> bytes:
    """Pickles all of a value but its tensors. In place of each goes the data that `stand_in_for` gives."""
    file = io.BytesIO()
    _Packer(file, stand_in_for).dump(value)
    return file.getvalue()


def unpickle_outline(
    pickled: bytes, tensor_for: Callable[[Any], Any], *, rebuilds_sparse: bool = True
) -> Any:
    """Makes the value again, and gives `tensor_for` each stand-in in turn.

    If that function gives no tensors, leave each sparse tensor as the tuple of its parts.
    """
    return _Unpacker(pickled, tensor_for, rebuilds_sparse).load()


def dump_data(value: Any) -> bytes:
    """For a value of regroup's own, which has no tensor."""
    return pickle.dumps(value, protocol=4)


def load_data(pickled: bytes) -> Any:
    """Reads what `dump_data` has made on any member."""
    return unpickle_outline(pickled, lambda _: None)


def pack(value: Any) -> Packed:
    """The tensors of the result share their memory with the value's."""
    tensors = []

    def describe(tensor: torch.Tensor) -> Any:
        tensors.append(tensor.detach())
        return tuple(tensor.shape), tensor.dtype, tensor.is_cuda

    return Packed(pickle_outline(value, describe), tensors)


def unpack(pickled: bytes, next_tensor: Callable[[TensorSpec], Any]) -> Any:
    """Makes the value again, and asks `next_tensor` for each of its tensors in turn."""
    return unpickle_outline(pickled, lambda description: next_tensor(TensorSpec(*description)))


def require_data(value: Any, what: str) -> None:
    """Raises Invalid unless another member could load the value. `what` names it in the error."""
    try:
        tensors: list[torch.Tensor] = []

        def keep(tensor: torch.Tensor) -> int:
            tensors.append(tensor)
            return len(tensors) - 1

        unpickle_outline(pickle_outline(value, keep), tensors.__getitem__)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise Invalid(describe_non_data(what, error)) from error


def describe_non_data(what: str, error: Exception) -> str:
    return (
        f"{what} cannot be sent to a newcomer, which loads only tensors, arrays, numbers, text and "
        f"the built-in containers: {error}"
    )
