"""A function as a script that stands alone: its source, with all that it uses from around it."""

from __future__ import annotations

import builtins
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from launcher.errors import InvalidInput
from launcher.loading.pyfile import MODULE_NAME
from launcher.shipping.definitions import Definition, find_definition, has_lazy_annotations
from launcher.shipping.expressions import Expressions, Unshippable
from launcher.shipping.folder import Folder
from launcher.shipping.modules import Modules, public_name, submodules
from launcher.shipping.notebook import injected, stand_in
from launcher.text import printable_line

_HEADER = """\
import os as _os, signal as _signal, sys as _sys
from importlib import import_module as _module
_sys.path[:0] = [_os.path.join(_os.path.dirname(__file__), _part) for _part in {search_path!a}]"""

_FOOTER = """\
if __name__ == "__main__":
    if _os.getpid() == 1:  # a container's first process ignores signals that it does not handle
        _signal.signal(_signal.SIGTERM, lambda *_: _sys.exit(143))
    {call}
"""


def function_script(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    folder: Folder | None,
    packages: Sequence[str],
) -> str:
    name = getattr(function, "__name__", "the function")
    _check_call(function, name, arguments)
    modules = Modules(folder, packages)
    script = _Script(_namespace_of(function), modules)
    try:
        target = script.expression(function, "function")
        values = [f"{k!a}: {script.expression(v, f'args[{k!r}]')}" for k, v in arguments.items()]
    except RecursionError:
        raise InvalidInput(
            f"function: {name} uses too long a chain of helpers; use `workdir`."
        ) from None
    call = f"{target}(**{{{', '.join(values)}}})"
    if inspect.iscoroutinefunction(function):
        call = f"_module('asyncio').run({call})"
    parts = [
        *(["from __future__ import annotations"] if script.lazy_annotations else []),
        _HEADER.format(search_path=sorted(modules.search_path - {"."})),
        *script.statements(),
        _FOOTER.format(call=call),
    ]
    return "\n\n".join(parts)


def _check_call(function: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidInput(f"function: {name} has a `yield`, so calling it would run nothing.")
    try:
        inspect.signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError as error:
        raise InvalidInput(
            printable_line(f"args: {name} cannot be called with them: {error}.")
        ) from None
    except ValueError:
        pass  # a built-in with no signature


def _namespace_of(function: Any) -> Mapping[str, Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(inspect.unwrap(function), "__globals__", {})


@dataclass
class _Binding:
    value: Any
    text: str = ""
    needs: set[str] = field(default_factory=set)
    """The names that must be bound before its statement runs."""


class _Script:
    def __init__(self, namespace: Mapping[str, Any], modules: Modules) -> None:
        self.lazy_annotations = has_lazy_annotations(namespace)
        self._namespace, self._modules = namespace, modules
        self._expressions = Expressions(self._refer)
        self._injected = injected()
        self._bindings: dict[str, _Binding] = {}
        self._imports: set[str] = set()
        self._trail: list[str] = []
        self._needs: set[str] = set()

    def expression(self, value: Any, label: str) -> str:
        self._trail.append(label)
        try:
            return self._expressions.of(value)
        except Unshippable as error:
            raise self._refusal(f"it is {error}") from None
        finally:
            self._trail.pop()

    def statements(self) -> list[str]:
        """What needs least comes first, so that a decorator finds its own helpers bound."""
        levels: dict[str, int] = {}

        def level(name: str) -> int:
            if name not in levels:
                levels[name] = 0
                needs = sorted(self._bindings[name].needs & self._bindings.keys() - {name})
                levels[name] = max((level(other) + 1 for other in needs), default=0)
            return levels[name]

        ordered = sorted(sorted(self._bindings), key=level)
        imports = [f"_module({name!a})" for name in sorted(self._imports)]
        return imports + [self._bindings[name].text for name in ordered]

    def _refer(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return self._import(value.__name__)
        if plain := stand_in(value, self._injected):
            return plain
        home = self._namespace.get("__name__")
        public = public_name(value)
        if public and (public[0] != home or self._modules.can_import(public[0])):
            return f"{self._import(public[0])}.{public[1]}"
        name = getattr(value, "__name__", None)
        if not isinstance(name, str) or not callable(value) or inspect.ismethod(value):
            return None
        if definition := find_definition(name, value, self._namespace):
            self._define(name, value, definition)
            self._needs.add(name)
            return name
        if name == "<lambda>":
            raise Unshippable("a lambda. Write it with `def`.")
        if inspect.isfunction(value) or (inspect.isclass(value) and value.__module__ == home):
            raise Unshippable(
                f"{name}, whose `def` or `class` statement cannot be found. Define it in a file "
                "or a notebook cell, and apply decorators with `@`."
            )
        return None

    def _import(self, module: str) -> str:
        if module in ("__main__", MODULE_NAME):
            raise Unshippable(
                "from the notebook or script, while the function is from a module. Move it into "
                "that module, or define the function beside it."
            )
        if not self._modules.can_import(module):
            raise Unshippable(
                f"from your own module {module}, which is not shipped. Set `workdir` to the "
                "folder that holds it, or import it inside the function if the image has it."
            )
        return f"_module({module!a})"

    def _claim(self, name: str, value: Any) -> _Binding | None:
        """A new binding to fill in, or None if `name` is already bound to `value`."""
        if name not in self._bindings:
            return self._bindings.setdefault(name, _Binding(value))
        if self._bindings[name].value is not value:
            raise self._refusal(
                f"two different things are named {name}. Rename one; in a notebook, run the "
                "cells that use it again."
            )
        return None

    def _bind(self, name: str, value: Any) -> None:
        in_library = (public := public_name(value)) and public[0] != self._namespace.get("__name__")
        definition = None if in_library else find_definition(name, value, self._namespace)
        if definition:
            self._define(name, value, definition)
        elif binding := self._claim(name, value):
            outer, self._needs = self._needs, binding.needs
            binding.text = f"{name} = {self.expression(value, name)}"
            self._needs = outer

    def _define(self, name: str, value: Any, definition: Definition) -> None:
        if not (binding := self._claim(name, value)):
            return
        self._trail.append(name)
        try:
            names = definition.names(lazy_annotations=self.lazy_annotations)
        except SyntaxError as error:
            raise self._refusal(f"it cannot stand alone: {error.msg}.") from None
        binding.text, binding.needs = definition.text, names.at_once
        scope = {**self._injected, **self._namespace, **definition.enclosed}
        for used in sorted((names.at_once | names.on_call) - {name}):
            # Catching get_ipython's NameError is how code asks whether it is in a notebook.
            if used.startswith("__") or (used == "get_ipython" and "NameError" in definition.text):
                continue
            if used in scope:
                self._bind(used, scope[used])
            elif used in names.on_call - names.assigned and not hasattr(builtins, used):
                raise self._refusal(f"it uses {used}, which is not defined. Define or import it.")
        for first, *attributes in definition.dotted_names():
            if first in self._bindings and isinstance(scope.get(first), ModuleType):
                self._imports.update(submodules(scope[first], attributes))
        self._trail.pop()

    def _refusal(self, reason: str) -> InvalidInput:
        trail = " → ".join(self._trail[1:] if self._trail[0] == "function" else self._trail)
        return InvalidInput(printable_line(f"Cannot ship {trail or 'the function'}: {reason}"))
