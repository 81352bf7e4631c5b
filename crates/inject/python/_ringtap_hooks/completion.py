"""Finds out when and how each collective ends.

A callback on the collective's future would be exact, but it aborts a process that exits while the
collective is pending. So a collective ends in the record when the program's `wait` returns, or
when a thread that polls finds it done. That thread is stopped before the interpreter shuts down.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import is_from_signal_handler, library, pins, pytorch, raise_if_of_program
from .pytorch import not_compiled, torch

#: The seconds between polls are a quarter of the newest collective's age, within these limits. A
#: poll takes about 50 us on a busy core, and may have to wait 5 ms for Python's lock anyway.
_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.05
#: The polls with nothing pending after which the thread sleeps until it is woken.
_IDLE_POLLS = 40
#: The seconds for which an idle thread sleeps instead, while any tensor is pinned.
_IDLE_PAUSE = 0.5
#: The seconds that an operator may take to hand its `Work` to its caller.
_HANDOVER = 0.25
#: A ring holds no more open collectives than this.
_MAX_PENDING = 1024

_Work = torch._C._distributed_c10d.Work


class _Pending:
    """A collective whose call has returned. On the CPU, it keeps the tensors until it ends."""

    __slots__ = ("future", "is_on_cpu", "key", "record", "returned_at", "thread", "work")

    def __init__(self, record: int, work: Any, future: Any, is_on_cpu: bool) -> None:
        self.record = record
        #: On a device, the future shows the end, and has no tensors. `work` would keep them.
        self.work = work if is_on_cpu else None
        self.key = id(work if is_on_cpu else future)
        #: It is None if only `wait` can show the end, as for gloo's sends and receives.
        self.future = future
        self.is_on_cpu = is_on_cpu
        self.returned_at = time.monotonic()
        self.thread = _thread.get_ident()


#: The pending collectives, by their keys. Whoever removes one ends its record.
_pending: dict[int, _Pending] = {}


def install() -> None:
    original_wait = _Work.wait

    # By this name, pybind11 tells a call of the base class's method from an override in Python.
    @not_compiled
    def wait(self: Any, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return original_wait(self, *args, **keywords)
        try:
            result = original_wait(self, *args, **keywords)
        except Exception as error:
            # Python runs a signal handler once the wait has returned.
            _after_wait(self, success=is_from_signal_handler(error))
            raise
        _after_wait(self, success=result is not False)
        return result

    wait.__doc__ = original_wait.__doc__
    _Work.wait = wait
    original_swap = torch.utils.swap_tensors

    # PyTorch refuses to swap a tensor that anything else refers to. `Module.to` can swap tensors.
    def swap_tensors(*args: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            _let_go_of([*args, *keywords.values()])
        return original_swap(*args, **keywords)

    not_compiled(swap_tensors, nor_its_calls=False)
    torch.utils.swap_tensors = functools.wraps(original_swap)(swap_tensors)
    atexit.register(_stop)
    os.register_at_fork(after_in_child=_forget_parent)


def watch(unwatched: list[int], boxed_work: Any, *, is_on_cpu: bool, is_async: bool) -> None:
    """Takes a collective's record out of `unwatched`, if its end can be seen.

    A call that is not asynchronous waits for it next.
    """
    try:
        end_those_done()
        work = _Work.unbox(boxed_work)
        future = None if work is None else _future_of(work, is_on_cpu)
        can_be_seen = work is not None and (is_on_cpu or future is not None)
        has_room = id(work) not in _pending and len(_pending) < _MAX_PENDING
        if can_be_seen and has_room and _poller.is_available():
            pending = _Pending(unwatched[0], work, future, is_on_cpu)
            del unwatched[0]
            _pending[pending.key] = pending
            _poller.wake(is_urgent=is_async and future is not None)
    except Exception as error:
        pytorch.turn_off(error)


def end_those_done() -> None:
    """Polls from a hook, which shows an end sooner than the thread that polls would."""
    if _pending:
        _poll(_thread.get_ident())


@not_compiled
def _let_go_of(tensors: list[Any]) -> None:
    try:
        # A poll that is under way still refers to collectives that have ended since it began.
        with _poller.polling:
            end_those_done()
            for tensor in tensors:
                pins.release(tensor)
            # A pinned view refers to its base.
            pins.sweep()
    except Exception as error:
        pytorch.turn_off(error)


def _future_of(work: Any, is_on_cpu: bool) -> Any:
    """Returns a future that is done once the collective has ended, or None if there is none.

    On a device, `get_future` is done as soon as the collective is queued, and `is_completed` asks
    the driver, which can spoil the capture of a graph. The back end's watchdog sets the result,
    except for a collective that is only being captured.
    """
    try:
        if (
            not is_on_cpu
            and torch.cuda.is_initialized()
            and torch.cuda.is_current_stream_capturing()
        ):
            return None
        return work.get_future() if is_on_cpu else work.get_future_result()
    except (RuntimeError, AttributeError) as error:
        raise_if_of_program(error)
        return None


def _after_wait(work: Any, *, success: bool) -> None:
    try:
        pending = _pending.get(id(work))
        if pending is not None and (pending.future is None or success):
            _end(pending, success)
        elif pending is not None:
            # The wait may have timed out.
            _end_if_done(pending)
    except Exception as error:
        pytorch.turn_off(error)


def _end(pending: _Pending, success: bool) -> None:
    _hand_back(pending.key, library.leave, success)


def _hand_back(key: int, end: Callable[[int, int], None], argument: int) -> None:
    """Removes a pending collective and passes its record to `end`, unless another thread has."""
    try:
        # With `pop`, a signal handler could raise once it had returned, and the record would leak.
        record = _pending[key].record
        del _pending[key]
    except KeyError:
        return
    end(record, argument)


def _end_if_done(pending: _Pending) -> None:
    if not pending.future.done():
        return
    try:
        value = pending.future.value()
    except Exception as error:
        raise_if_of_program(error)
        _end(pending, False)
    else:
        pins.pin_results(value)
        _end(pending, pending.is_on_cpu or int(value) == 0)


def _lose_sight(pending: _Pending) -> None:
    _hand_back(pending.key, library.lose_sight, int((time.monotonic() - pending.returned_at) * 1e9))


def _poll(thread: int) -> float:
    """Ends the collectives that are done. Returns the age of the newest that may yet be."""
    now = time.monotonic()
    age = float("inf")
    for pending in list(_pending.values()):
        if pending.future is not None:
            _end_if_done(pending)
            age = min(age, now - pending.returned_at) if pending.key in _pending else age
            continue
        is_handed_over = pending.thread == thread or now - pending.returned_at > _HANDOVER
        # If only `pending` and this call refer to it, no Python code can wait for it.
        if is_handed_over and sys.getrefcount(pending.work) <= 2:
            _lose_sight(pending)
    return age


class _Poller:
    """The thread that polls. `threading` does not list it."""

    def __init__(self) -> None:
        self._alarm = _thread.allocate_lock()
        self._running = _thread.allocate_lock()
        #: It is reentrant, because a poll can run the finalizers of the program's tensors.
        self.polling = threading.RLock()
        self._is_stopped = False
        #: The seconds for which the thread is sleeping, or None if it sleeps until it is woken.
        self._pause: float | None = _SHORTEST_PAUSE

    def is_available(self) -> bool:
        """Starts the thread unless it is running. Returns False if the process is exiting."""
        if not self._is_stopped and self._running.acquire(blocking=False):
            try:
                _thread.start_new_thread(self._run, ())
            except RuntimeError as error:
                raise_if_of_program(error)
                self._is_stopped = True
                self._running.release()
        return not self._is_stopped

    def wake(self, *, is_urgent: bool) -> None:
        if self._pause is None or (is_urgent and self._pause > _SHORTEST_PAUSE):
            self._pause = _SHORTEST_PAUSE
            try:
                self._alarm.release()
            except RuntimeError as error:
                # Another thread may have woken it already.
                raise_if_of_program(error)

    def stop(self) -> None:
        self._is_stopped = True
        self._pause = None
        self.wake(is_urgent=True)
        self._running.acquire(timeout=1)

    def _run(self) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            idle_polls = 0
            while not self._is_stopped:
                # A collective that is added during the poll sees this, and sets the alarm.
                self._pause = None
                with self.polling:
                    age = _poll(_thread.get_ident())
                    pins.sweep_if_due()
                idle_polls = 0 if _pending else idle_polls + 1
                if self._pause is None and idle_polls < _IDLE_POLLS:
                    self._pause = min(max(age / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                if self._alarm.acquire(timeout=self._pause or (_IDLE_PAUSE if pins.pinned else -1)):
                    idle_polls = 0
        except Exception as error:
            self._is_stopped = True
            pytorch.turn_off(error)
            for pending in list(_pending.values()):
                _lose_sight(pending)
        finally:
            self._running.release()


_poller = _Poller()
#: A forked child keeps its parent's pending collectives, because freeing one may use a socket.
_inherited: list[_Pending] = []


def _stop() -> None:
    """The collectives that are still pending stay open in the ring, and their `Work` is let go."""
    _poller.stop()
    try:
        _poll(_thread.get_ident())
    except Exception as error:
        pytorch.turn_off(error)
    _pending.clear()


def _forget_parent() -> None:
    global _poller
    _poller = _Poller()
    _inherited.extend(_pending.values())
    _pending.clear()
