"""The names that the process groups need of PyTorch, and that PyTorch does not promise to keep.

They are checked at import, so that a version which lacks one gives a clear error at the start of a job, and
not a hang in its first recovery.
"""

import functools
import gc
import importlib
import itertools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

_REQUIRED_NAMES = """
    _C._clear_DTensor_sharding_propagator_cache _C._current_graph_task_id
    _C._distributed_c10d._get_work_registry_size _C._distributed_c10d._register_work
    autograd._enable_record_function autograd._profiler_enabled autograd._record_function_with_args_enter
    distributed.ProcessGroup._device_types distributed.ProcessGroup._end_coalescing
    distributed.ProcessGroup._get_backend distributed.ProcessGroup._register_backend
    distributed.ProcessGroup._set_default_backend distributed.ProcessGroup._set_group_desc
    distributed.ProcessGroup._start_coalescing distributed.ProcessGroupGloo._Options._devices
    distributed.ProcessGroupGloo._Options._threads distributed.ProcessGroupGloo._Options._timeout
    distributed.Reducer._check_reducer_finalized distributed.Reducer._rebuild_buckets
    distributed.Reducer._set_forward_pass_work_handle
    distributed.Work._source_rank distributed.distributed_c10d._check_p2p_op_list
    distributed.distributed_c10d._finalize_shrunk_group distributed.distributed_c10d._new_process_group_helper
    distributed.distributed_c10d._resolve_process_group distributed.distributed_c10d._store_based_barrier
    distributed.distributed_c10d._world.pg_backend_config distributed.distributed_c10d._world.pg_group_ranks
    distributed.distributed_c10d._world.pg_map
    ops.profiler._call_end_callbacks_on_jit_fut ops._c10d_functional.wait_tensor
    utils.data.dataloader._MultiProcessingDataLoaderIter._shutdown_workers
"""

_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
# This release tells a subclass of ProcessGroup of every call, but its pre-releases may not.
_LAST_VERSION_TO_MEND = (2, 14)


def require_names(module: Any, names: Sequence[str]) -> None:
    """Raises ImportError, with the first of these dotted names that the module lacks."""
    for name in names:
        try:
            operator.attrgetter(name)(module)
        except AttributeError:
            raise ImportError(
                f"regroup.torch needs {module.__name__}.{name}, which PyTorch {torch.__version__} lacks: "
                "it is tested with PyTorch 2.10, 2.11 and 2.14"
            ) from None


require_names(torch, _REQUIRED_NAMES.split())

_c10d: Any = dist.distributed_c10d
_native: Any = torch._C
_autograd: Any = torch.autograd


# Making groups.


def wrap_group_creation(wrapper: Callable[..., Any]) -> None:
    """Has `wrapper` make every group. It is given PyTorch's function, and then that function's arguments.

    Registering a backend under the name "gloo" or "nccl" would not do: before 2.14, PyTorch ignores that.
    """
    _wrap("_new_process_group_helper", wrapper)


def wrap_barrier_after_creation(wrapper: Callable[..., None]) -> None:
    """Likewise for the barrier through PyTorch's store, for which TORCH_DIST_INIT_BARRIER asks."""
    _wrap("_store_based_barrier", wrapper)


def wrap_end_of_shrink(finish: Callable[[Any], dist.ProcessGroup | None]) -> None:
    """Has `finish` turn what a backend's `shrink` gave into the new group. For None, PyTorch does so.

    PyTorch takes only a backend that is written in C++.
    """

    def wrapper(stock: Callable[..., Any], info: Any, excluded: Any, shrunk: Any, *more: Any) -> Any:
        return finish(shrunk) or stock(info, excluded, shrunk, *more)

    _wrap("_finalize_shrunk_group", wrapper)


def hook_batch_isend_irecv(on_batch: Callable[[dist.ProcessGroup | None, int], None]) -> None:
    """Has batch_isend_irecv tell `on_batch` its group and the number of its calls, before it makes them.

    Before PyTorch 2.14 it tells a subclass of ProcessGroup neither a batch's start nor its end. It does check
    its list first. Wrapping that check, unlike wrapping the function, also reaches a script that has imported
    the function by name.
    """

    def check_and_tell(check: Callable[..., None], operations: list[dist.P2POp]) -> None:
        check(operations)
        on_batch(operations[0].group, len(operations))

    if _VERSION <= _LAST_VERSION_TO_MEND:
        _wrap("_check_p2p_op_list", check_and_tell)


@functools.cache
def mend_tracing_of(group_type: type) -> None:
    """Before 2.14 the compiler knows a group by its exact type, and breaks its graph at any other.

    Importing the compiler takes seconds, which any optimizer's first step would spend too.
    """
    if _VERSION >= _LAST_VERSION_TO_MEND:
        return
    module = importlib.import_module("torch._dynamo.variables.distributed")
    variable = getattr(module, "ProcessGroupVariable", None)
    if variable is not None:
        stock = variable.is_process_group
        variable.is_process_group = staticmethod(lambda value: type(value) is group_type or stock(value))


@functools.cache
def mend_ddp_join() -> None:
    """DDP's reducer keeps only the C++ half of this one work, whose wait alone would never end."""
    reducer_type: Any = dist.Reducer
    stock = reducer_type._set_forward_pass_work_handle
    works: weakref.WeakKeyDictionary[Any, dist.Work] = weakref.WeakKeyDictionary()

    def keep_and_set(reducer: Any, work: dist.Work, *arguments: Any) -> None:
        works[reducer] = work
        stock(reducer, work, *arguments)

    reducer_type._set_forward_pass_work_handle = keep_and_set


def _wrap(name: str, wrapper: Callable[..., Any]) -> None:
    setattr(_c10d, name, functools.partial(wrapper, getattr(_c10d, name)))


@functools.cache
def mend_compiled_all_gather() -> object:
    """Before 2.14, the all-gather into a given tensor, which Inductor emits, reaches no method in Python.

    The cache keeps the result, with which the kernels would go.
    """
    if _VERSION >= _LAST_VERSION_TO_MEND:
        return None

    def all_gather(own: torch.Tensor, size: int, group: Any, *, out: torch.Tensor) -> torch.Tensor:
        if isinstance(group, str):
            group = _c10d._resolve_process_group(group)
        work = group.allgather_into_tensor_coalesced([out], [own.contiguous()])
        _native._distributed_c10d._register_work(out, work)
        return out

    library: Any = torch.library.Library("_c10d_functional", "IMPL")  # type: ignore[no-untyped-call]
    for key in ("CPU", "CUDA"):
        library.impl("all_gather_into_tensor_out", all_gather, key)
    return library


def add_group(ranks: Sequence[int], backend: str, name: str, timeout: timedelta) -> dist.ProcessGroup:
    """Does what new_group does on one of its ranks, but leaves PyTorch's count of groups alone."""
    _, store = _c10d._world.pg_map[dist.group.WORLD]
    position = ranks.index(dist.get_rank())
    made: tuple[dist.ProcessGroup, dist.Store] = _c10d._new_process_group_helper(
        len(ranks), position, list(ranks), backend, store, name, timeout=timeout
    )
    return made[0]


def registered_groups() -> list[dist.ProcessGroup]:
    return list(_c10d._world.pg_map)


def set_backend_name(group: dist.ProcessGroup, backend: str) -> None:
    """Sets what get_backend and get_backend_config give."""
    _, store = _c10d._world.pg_map[group]
    _c10d._world.pg_map[group] = backend, store
    _c10d._world.pg_backend_config[group] = str(_c10d.BackendConfig(backend))


def set_group_ranks(group: dist.ProcessGroup, positions: Mapping[int, int]) -> None:
    """Sets the table by which PyTorch turns a global rank into one of the group's."""
    _c10d._world.pg_group_ranks[group] = positions


def set_group_description(group: Any, description: str) -> None:
    group._set_group_desc(description)


# Gloo.


def connect_gloo(store: dist.Store, rank: int, size: int, devices: list[Any], timeout: timedelta) -> Any:
    """Gives a ProcessGroupGloo, once it has connected to all the others."""
    options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    options._devices = devices
    options._threads = 2 * len(devices)  # as PyTorch's default
    options._timeout = timeout
    return dist.ProcessGroupGloo(store, rank, size, options)


def register_gloo(group: Any, gloo: Any, device_types: Sequence[str]) -> None:
    backend_type = dist.ProcessGroup.BackendType.GLOO
    group._set_default_backend(backend_type)
    for device_type in device_types:
        group._register_backend(torch.device(device_type), backend_type, gloo)


def source_rank_of(work: dist.Work) -> int:
    return work._source_rank()


# Autograd and the profiler.


def is_in_backward_pass() -> bool:
    return bool(_native._current_graph_task_id() >= 0)


def is_profiling() -> bool:
    return bool(_autograd._profiler_enabled())


@contextmanager
def hidden_from_profiler() -> Iterator[None]:
    if not is_profiling():
        yield
        return
    _autograd._enable_record_function(False)
    try:
        yield
    finally:
        _autograd._enable_record_function(True)


def start_profiler_event(name: str, inputs: list[torch.Tensor]) -> Callable[[], None]:
    """Starts an event that other operators may overlap, and gives the function that ends it."""
    event = _autograd._record_function_with_args_enter(name, *inputs)
    ended: torch.futures.Future[None] = torch.futures.Future()
    torch.ops.profiler._call_end_callbacks_on_jit_fut(event, ended)

    def end() -> None:
        # The profiler takes an event as asynchronous only if it ends on another thread.
        thread = threading.Thread(target=ended.set_result, args=[None])
        thread.start()
        thread.join()

    return end


# What a script's groups leave behind.


_LoaderWithWorkers: Any = torch.utils.data.dataloader._MultiProcessingDataLoaderIter
LEFTOVER_TYPES = (_LoaderWithWorkers, DeviceMesh, functools._lru_cache_wrapper)
_retired_meshes = itertools.count(1)


def is_dtensor_cache(item: object) -> bool:
    """Some of these belong to one thread, and could not be reached by their names."""
    is_cache = isinstance(item, functools._lru_cache_wrapper)
    return is_cache and str(item.__module__).startswith("torch.distributed.tensor.")


def find_dtensor_caches_of_imports() -> list[Any]:
    """Goes through DTensor's modules, classes and objects, which works after a gc.freeze too."""
    prefix = "torch.distributed.tensor"
    waiting: list[Any] = [
        vars(module) for name, module in list(sys.modules.items()) if name.startswith(prefix)
    ]
    seen = set(map(id, waiting))
    caches = []
    while waiting:
        for item in gc.get_referents(waiting.pop()):
            if id(item) in seen:
                continue
            seen.add(id(item))
            kind = item if issubclass(type(item), type) else type(item)
            if type(item) is functools._lru_cache_wrapper:
                caches.append(item)
            elif type(item) in (dict, staticmethod, classmethod) or str(kind.__module__).startswith(prefix):
                waiting.append(item)
    return [cache for cache in caches if is_dtensor_cache(cache)]


def retire_if_loader_or_mesh(item: Any) -> None:
    if isinstance(item, _LoaderWithWorkers):
        # If the collector frees it, each of its workers takes 5 s to stop.
        if hasattr(item, "_shutdown"):  # which one whose start has failed lacks
            item._shutdown_workers()
    elif isinstance(item, DeviceMesh):
        # It then equals no new mesh, so no cache on any thread can give it out for one.
        item._thread_id = -next(_retired_meshes)


def has_unawaited_functional_collectives() -> bool:
    return bool(_native._distributed_c10d._get_work_registry_size() > 0)


def wait_for_functional_collectives(tensor: torch.Tensor) -> None:
    """PyTorch keeps the work of a functional collective, and so its tensors, until this is called."""
    torch.ops._c10d_functional.wait_tensor(tensor)


def clear_dtensor_cache_of_this_thread() -> None:
    _native._clear_DTensor_sharding_propagator_cache()


def is_dtensor_imported() -> bool:
    """Importing it takes seconds, so its names are checked only in a script that uses it."""
    module = sys.modules.get("torch.distributed.tensor")
    if module is not None:
        require_names(module, ["_random._rng_tracker", "_redistribute.clear_redistribute_planner_cache"])
    return module is not None


def reset_dtensor_globals() -> None:
    """Making the tracker of generators is a collective, which a newcomer would otherwise call alone."""
    module = sys.modules["torch.distributed.tensor"]
    module._random._rng_tracker = None
    module._redistribute.clear_redistribute_planner_cache()


def has_compiled() -> bool:
    """Resetting the compiler imports much of it, which would add seconds to a recovery for nothing."""
    module = sys.modules.get("torch._dynamo.convert_frame")
    if module is None:
        return False
    require_names(module, ["input_codes.seen"])
    return bool(module.input_codes.seen)


# PyTorch's functions that take a collective's result as a size, or unpickle it.
_OBJECT_COLLECTIVES = {
    "_broadcast_object",
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
}
_OBJECT_COLLECTIVE_DEPTH_MAX = 12  # frames, with room for decorators and for a batch of receives


def is_in_object_collective() -> bool:
    """It looks at the stack, since a wrapper would miss a caller that has imported the function by name."""
    frame: Any = sys._getframe(1)
    for _ in range(_OBJECT_COLLECTIVE_DEPTH_MAX):
        frame = frame.f_back
        if frame is None:
            return False
        if frame.f_code.co_name in _OBJECT_COLLECTIVES:
            return str(frame.f_globals.get("__name__")).startswith("torch.distributed.")
    return False
