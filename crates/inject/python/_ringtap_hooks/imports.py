"""Runs a function as soon as the program has imported a module."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def after(name: str, hook: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        _run(hook, sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, hook))


def _run(hook: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        hook(module)
    except Exception as error:
        from . import notice, raise_if_of_program

        raise_if_of_program(error)
        notice(f"a hook is turned off: {error!r}")


class _Watcher:
    """Finds one module as the other finders would, and calls the hook once it has been executed."""

    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name: str | None = name
        self._hook = hook

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        import importlib.util

        # This finder passes while the others are asked. Some of those ask all the finders in turn.
        self._name = None
        try:
            spec = importlib.util.find_spec(name) if name not in sys.modules else None
        finally:
            self._name = name
        # A loader that is a class serves many modules, and must not be changed.
        if (
            spec is not None
            and hasattr(spec.loader, "__dict__")
            and not isinstance(spec.loader, type)
        ):
            self._watch(spec)
        return spec

    def _watch(self, spec: ModuleSpec) -> None:
        execute = getattr(spec.loader, "exec_module", None)
        if execute is None:
            return

        def exec_module(module: ModuleType) -> None:
            execute(module)
            # The finder stays on the list, because another thread may be going through that.
            if module.__name__ == self._name:
                self._name = None
                _run(self._hook, module)

        vars(spec.loader)["exec_module"] = exec_module
