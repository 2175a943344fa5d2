"""The source of a function or class from a script or a notebook, and the names that it uses."""

from __future__ import annotations
import __future__

import ast
import contextlib
import inspect
import linecache
import symtable
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

_Statement = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Definition:
    node: _Statement
    text: str
    enclosed: Mapping[str, Any]
    """The variables that it takes from a function around it."""

    def names(self, *, lazy_annotations: bool) -> Names:
        future = "from __future__ import annotations\n" if lazy_annotations else ""
        names = Names(set(), set(), set())
        names.add(symtable.symtable(future + self.text, "<shipped>", "exec"), at_once=True)
        for node in ast.walk(self.node):
            if isinstance(node, ast.AnnAssign):  # dataclasses look these up
                names.at_once.update(
                    n.id for n in ast.walk(node.annotation) if isinstance(n, ast.Name)
                )
        return names

    def dotted_names(self) -> Iterator[list[str]]:
        """Each `a.b.c` in it."""
        for node in ast.walk(self.node):
            parts = []
            while isinstance(node, ast.Attribute):
                parts.append(node.attr)
                node = node.value
            if parts and isinstance(node, ast.Name):
                yield [node.id, *reversed(parts)]


@dataclass(frozen=True)
class Names:
    at_once: set[str]
    """Read as the definition runs: decorators, defaults, bases and class bodies."""
    on_call: set[str]
    assigned: set[str]
    """Set through a `global` statement."""

    def add(self, table: symtable.SymbolTable, *, at_once: bool) -> None:
        for symbol in table.get_symbols():
            if symbol.is_declared_global() and (symbol.is_assigned() or symbol.is_imported()):
                self.assigned.add(symbol.get_name())
            if at_once and symbol.is_referenced():
                self.at_once.add(symbol.get_name())
            elif not at_once and symbol.is_global():
                self.on_call.add(symbol.get_name())
        for child in table.get_children():
            self.add(child, at_once=at_once and not isinstance(child, symtable.Function))


def has_lazy_annotations(namespace: Mapping[str, Any]) -> bool:
    return namespace.get("annotations") is __future__.annotations


def find_definition(name: str, value: Any, namespace: Mapping[str, Any]) -> Definition | None:
    """The `def` or `class` statement that bound `name` to `value`, where its source is at hand."""
    functions = list(_own_functions(value, namespace))
    enclosed = {k: v for function in functions for k, v in _enclosed(function).items()}
    is_class = inspect.isclass(value)
    for code in (function.__code__ for function in functions):
        for node, text in _statements(_source_of(code, namespace), name):
            first, last = _first_line(node), node.end_lineno or node.lineno
            as_written = is_class or node.decorator_list or value is functions[0]
            if first <= code.co_firstlineno <= last and as_written:
                return Definition(node, text, enclosed)
    # A class with no methods, or what a decorator made of a function, does not say where it is.
    if is_class or (callable(value) and namespace.get(name) is value):
        for source in _sources(namespace):
            for node, text in reversed(list(_statements(source, name))):
                if isinstance(node, ast.ClassDef) if is_class else node.decorator_list:
                    return Definition(node, text, {})
    return None


def _own_functions(value: Any, namespace: Mapping[str, Any]) -> Iterator[FunctionType]:
    for member in vars(value).values() if inspect.isclass(value) else [value]:
        with contextlib.suppress(ValueError):
            member = inspect.unwrap(member)
        if isinstance(member, FunctionType) and member.__globals__ is namespace:
            yield member


def _enclosed(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    found.pop("__class__", None)
    return found


def _source_of(code: CodeType, namespace: Mapping[str, Any]) -> str:
    return "".join(linecache.getlines(code.co_filename, dict(namespace)))


def _sources(namespace: Mapping[str, Any]) -> Iterator[str]:
    """The notebook's cells from the latest back, or the script."""
    yield from reversed(namespace.get("_ih", ()))
    yield "".join(linecache.getlines(namespace.get("__file__") or ""))


def _statements(source: str, name: str) -> Iterator[tuple[_Statement, str]]:
    if name not in source:
        return
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return
    lines = source.split("\n")
    for node in ast.walk(tree):
        if isinstance(node, _Statement) and node.name == name:
            text = "\n".join(lines[_first_line(node) - 1 : node.end_lineno])
            # Taking the indentation off would change strings that span lines.
            yield node, f"if True:\n{text}" if node.col_offset else text


def _first_line(node: _Statement) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))
