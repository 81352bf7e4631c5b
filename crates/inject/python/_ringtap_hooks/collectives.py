"""Records each collective as it passes through PyTorch's dispatcher.

Wrapping the functions of `torch.distributed` would miss the calls that DDP and compiled code make
from C++. They all reach an operator of the `c10d` namespace, and this adds a kernel to each.
"""

from __future__ import annotations

import itertools
import os
import weakref
from typing import Any

from . import completion, is_from_signal_handler, library, pins, pytorch, raise_if_of_program
from .pytorch import not_compiled, torch

#: The name that is recorded for each operator. A newer operator is recorded under its own.
_OPERATIONS = {
    "_allgather_base_": "all_gather",
    "_reduce_scatter_base_": "reduce_scatter",
    "allgather_": "all_gather",
    "allgather_coalesced_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather",
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce",
    "alltoall_": "all_to_all",
    "alltoall_base_": "all_to_all",
    "recv_any_source_": "recv",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter",
}
_BARRIERS = ("barrier", "monitored_barrier")

_c10d = torch._C._distributed_c10d
_AFTER_OUR_KERNEL = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
#: The kernels last as long as this does.
_KERNELS = torch.library.Library("c10d", "IMPL")
#: The library's handle for each process group.
_groups: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def install() -> None:
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")]
    overloads = [getattr(torch.ops.c10d, name[6:]).default for name in names if "." not in name]
    operators = [_Operator(it) for it in overloads if "ProcessGroup" in str(it._schema)]
    if not any(operator.operation == "all_reduce" for operator in operators):
        raise LookupError("it has no operator c10d::allreduce_")
    completion.install()
    _watch_default_group()
    os.register_at_fork(after_in_child=_groups.clear)
    for operator in operators:
        _KERNELS.impl(operator.name, operator.kernel, "BackendSelect", with_keyset=True)


def _watch_default_group() -> None:
    """A ring keeps the rank that it was created with, and NVTX could create it with none."""
    module = torch.distributed.distributed_c10d
    original = module._update_default_pg

    def update_default_pg(process_group: Any) -> None:
        original(process_group)
        try:
            if pytorch.is_on and isinstance(process_group, _c10d.ProcessGroup):
                library.open_as_rank(process_group.rank(), process_group.size())
        except Exception as error:
            pytorch.turn_off(error)

    module._update_default_pg = update_default_pg


class _Operator:
    """One operator, and where its arguments are."""

    def __init__(self, overload: Any) -> None:
        schema = overload._schema
        self.name: str = schema.name[6:]
        if torch._C._dispatch_has_kernel_for_dispatch_key(schema.name, "BackendSelect"):
            raise ValueError(f"something else has hooked {schema.name}")
        if schema.returns and not str(schema.returns[-1].type).endswith(".Work"):
            raise TypeError(f"{schema.name} returns no Work")
        self.operation = _OPERATIONS.get(self.name, self.name.strip("_"))
        self._encoded = library.encode(self.operation)
        # With no Python frame in between, no signal handler runs until the operator has returned.
        self._redispatch = overload._handle.redispatch_boxed
        names = [argument.name for argument in schema.arguments]
        self._group_index = names.index("process_group")
        # The inputs come just before the group. Only the root of a scatter has any.
        self._tensors_index = 0 if self.operation == "scatter" else self._group_index - 1
        if "Tensor" not in str(schema.arguments[self._tensors_index].type):
            raise TypeError(f"{schema.name} has no tensors before its group")
        self._peer_index = next((names.index(it) for it in ("src", "dst") if it in names), None)
        self._async_index = names.index("async_op") if "async_op" in names else len(names)

    @not_compiled
    def kernel(self, keys: Any, *args: Any, **keywords: Any) -> Any:
        try:
            # The tensors get Python objects even when the hooks are off.
            pins.pin_unless_of_program(args, self._group_index)
        except Exception as error:
            pytorch.turn_off(error)
        call = self._enter(args) if pytorch.is_on else None
        if call is None:
            return self._redispatch(keys & _AFTER_OUR_KERNEL, *args, **keywords)
        group, record, is_on_cpu, unused = call
        try:
            result = self._redispatch(keys & _AFTER_OUR_KERNEL, *args, **keywords)
        except BaseException as error:
            if is_from_signal_handler(error):
                library.lose_sight(record, 0)
            else:
                self._end_as_refused(group, record, unused)
            raise
        if result is None:
            # An operator that returns nothing has waited for the other ranks.
            library.leave(record, True)
            return None
        unwatched = [record]
        try:
            # PyTorch leaves out the last arguments if they have their defaults.
            is_async = len(args) <= self._async_index or args[self._async_index]
            work = result[-1] if isinstance(result, tuple) else result
            completion.watch(unwatched, work, is_on_cpu=is_on_cpu, is_async=is_async)
        finally:
            if unwatched:
                library.lose_sight(record, 0)
        return result

    def _enter(self, args: tuple[Any, ...]) -> tuple[int, int, bool, int] | None:
        """Returns the handles of the group and the record, whether the tensors are on the CPU, and
        how many sequence numbers were left out.
        """
        try:
            tensors = _flatten(args[self._tensors_index])
            # The program's tensor subclasses and modes must not see these calls.
            with torch._C.DisableTorchFunction():
                if any(tensor.is_meta for tensor in tensors):
                    # The compiler is only working out shapes.
                    return None
                is_on_cpu = all(tensor.is_cpu for tensor in tensors)
                size = sum(map(_size_of, tensors))
            library.prepare_thread()
            process_group = _c10d.ProcessGroup.unbox(args[self._group_index])
            group = _groups.get(process_group) or _add_group(process_group)
            peer = -1 if self._peer_index is None else args[self._peer_index]
            size = 0 if self.operation in _BARRIERS else size
            unused = self._unused_numbers(process_group, len(tensors)) if is_on_cpu else 0
            return group, self._start_record(group, peer, size, unused), is_on_cpu, unused
        except Exception as error:
            pytorch.turn_off(error)
            return None

    def _start_record(self, group: int, peer: int, size: int, unused: int) -> int:
        call = itertools.starmap(
            library.enter, [(group, self._encoded, len(self._encoded), peer, size)]
        )
        records: list[int] = []
        skipped = 0
        try:
            # A signal handler can raise between a call and an assignment, but not within `extend`.
            records.extend(call)
            if skipped := unused:
                library.skip(group, unused)
        except BaseException:
            for record in records:
                self._end_as_refused(group, record, skipped)
            raise
        return records[0]

    def _end_as_refused(self, group: int, record: int, unused: int) -> None:
        """PyTorch gives no number to a call that it refuses, or that never reaches it."""
        try:
            library.leave(record, False)
        finally:
            if self.operation not in ("send", "recv", "monitored_barrier"):
                library.skip(group, -1 - unused)

    def _unused_numbers(self, process_group: Any, tensors: int) -> int:
        """Gloo makes some collectives out of several, and the Flight Recorder numbers each part."""
        if self.operation not in ("monitored_barrier", "reduce_scatter"):
            return 0
        try:
            is_gloo = process_group._get_backend(torch.device("cpu")).name() == "gloo"
        except RuntimeError as error:
            raise_if_of_program(error)
            is_gloo = False
        return (max(tensors - 1, 0) if self.operation == "reduce_scatter" else 1) if is_gloo else 0


def _flatten(tensors: Any) -> list[Any]:
    if not isinstance(tensors, list):
        return [tensors]
    if tensors and isinstance(tensors[0], list):
        return [tensor for inner in tensors for tensor in inner]
    return tensors


def _size_of(tensor: Any) -> int:
    if not tensor.is_sparse:
        return int(tensor.numel() * tensor.element_size())
    with torch._C._DisableTorchDispatch():
        return _size_of(tensor._indices()) + _size_of(tensor._values())


def _add_group(process_group: Any) -> int:
    try:
        members = torch.distributed.get_process_group_ranks(process_group)
    except (KeyError, ValueError) as error:
        raise_if_of_program(error)
        # The program has made the group without `torch.distributed`.
        members = []
    try:
        name = process_group.group_name
    except RuntimeError as error:
        raise_if_of_program(error)
        name = ""
    handle = library.add_group(
        name or "(unnamed)", process_group.rank(), process_group.size(), members
    )
    return _groups.setdefault(process_group, handle)
