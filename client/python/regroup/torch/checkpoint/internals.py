"""The names that checkpoints need of PyTorch, and that PyTorch does not promise to keep."""

from typing import Any

from torch.distributed.checkpoint import _traverse, filesystem

from regroup.torch.pytorch_private import require_names

require_names(_traverse, ["traverse_state_dict"])
require_names(filesystem, ["_StorageInfo"])


def flatten(state: dict[str, Any]) -> list[tuple[tuple[str | int, ...], Any]]:
    """Gives each value with its path, exactly as a stock reader divides a state."""
    values = []
    _traverse.traverse_state_dict(state, lambda path, value: values.append((path, value)))
    return values


def storage_info(file_name: str, offset: int, length: int) -> Any:
    return filesystem._StorageInfo(file_name, offset, length)
