"""Groups of ranks, which record their collectives, and what `torch.compile` sees in their place."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, cast

from . import _native
from ._compile import stand_in, traced_as
from ._native import Collective as Collective

#: The members' ranks in the job or, if those are not known, the number of members.
Members = Iterable[SupportsIndex] | SupportsIndex


class _InertCollective:
    """What `torch.compile` sees of a collective. It records nothing, and it can't be native."""

    def __enter__(self) -> "_InertCollective":
        return self

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    finish = finish_unobserved = __exit__ = _ignore


def _inert_collective(*_: Any, **__: Any) -> Any:
    return stand_in(_InertCollective())


def inert_group(*_: Any, **__: Any) -> "Group":
    """What compiled code calls in place of any function that adds a group."""
    return Group(None)


class Group:
    """A group of ranks, such as an MPI communicator, from `ringtap.group` or `Kernels.group`.

    It numbers the group's collectives, so keep it for as long as the communicator lasts. It records
    nothing in another process, or in code that `torch.compile` compiles.
    """

    def __init__(self, native: _native.Group | None) -> None:
        self._native = native

    @traced_as(_inert_collective)
    def collective(self, operation: str, nbytes: int = 0) -> Collective:
        """Records that this process enters the group's next collective now.

        A `with` block or `finish` ends it. An exception that leaves the block is a failure.
        """
        return self._native.collective(operation, nbytes) if self._native else _unrecorded()

    @traced_as(_inert_collective)
    def send(self, peer: int, nbytes: int = 0) -> Collective:
        """Records that this process begins to send to the member with this rank in the group."""
        return self._native.send(peer, nbytes) if self._native else _unrecorded()

    @traced_as(_inert_collective)
    def receive(self, peer: int | None, nbytes: int = 0) -> Collective:
        """Records that this process begins to receive from `peer`. None stands for any member."""
        return self._native.receive(peer, nbytes) if self._native else _unrecorded()

    def __copy__(self) -> "Group":
        return self

    def __deepcopy__(self, _memo: object) -> "Group":
        """A copy of a model goes on numbering the same group's collectives."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (None,)


def _unrecorded() -> Collective:
    return cast(Collective, _InertCollective())


def add_group(kernels: _native.Handle, name: str, rank: int, members: Members) -> Group:
    if isinstance(members, Iterable):
        ranks = [operator.index(member) for member in members]
        return Group(_native.Group(kernels, name, rank, len(ranks), ranks))
    return Group(_native.Group(kernels, name, rank, operator.index(members), []))


@traced_as(inert_group)
def group(name: str, rank: int, members: Members) -> Group:
    """Does what `Kernels.group` does, in the process-wide ring."""
    # That module imports this one, through `Kernels`.
    from ._global import global_tracer

    return add_group(global_tracer(), name, rank, members)
