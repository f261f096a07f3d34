"""Reads the names that PyTorch has for backends, such as "nccl" and "cpu:gloo,cuda:nccl"."""

from regroup.errors import Invalid

_DEVICE_TYPES_OF = {"gloo": ("cpu", "cuda"), "nccl": ("cuda",)}


def backends_by_device(backend: str) -> dict[str, str]:
    """Gives "gloo" or "nccl" for each type of device that a group of this name serves."""
    if backend in _DEVICE_TYPES_OF:
        return dict.fromkeys(_DEVICE_TYPES_OF[backend], backend)
    by_device = {}
    for pair in backend.split(","):
        device_type, _, name = pair.partition(":")
        if device_type not in _DEVICE_TYPES_OF.get(name, ()) or device_type in by_device:
            raise Invalid(f"the backend is {backend!r}, and must be 'gloo', 'nccl' or 'cpu:gloo,cuda:nccl'")
        by_device[device_type] = name
    return by_device
