"""One object of a manifest, read through a `Node` that remembers which fields were used.

Whatever was not used is reported as dropped, so a field that the readers have never heard of
cannot vanish.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from launcher.errors import InvalidInput, Refused
from launcher.findings import Evidence, Finding
from launcher.spec.patches import mismatches
from launcher.spec.values import MAX_DEPTH, SUBDOMAIN, storable
from launcher.text import printable_line

Steps = tuple[str | int, ...]

_MAX_COUNT = 1_000_000
_MAX_ENTRIES = 2048
_MAX_ENTRIES_OF = dict.fromkeys(("containers", "initContainers", "resourceClaims"), 64)


@dataclass(frozen=True)
class Dropped:
    """A part of the file that is not in the workload. Its value, maybe a secret, is left out."""

    object: str
    """As `Kind/name`."""
    path: Steps
    """Empty for the whole object."""
    line: int
    reason: str

    def __str__(self) -> str:
        what = f"{self.object} {_dotted(self.path)}".rstrip()
        return printable_line(f"line {self.line}, {what}: {self.reason}")


@dataclass(eq=False)
class Source:
    """One object of the file."""

    file: str
    data: Any
    line_of: Callable[[Steps], int]
    taken: set[Steps] = field(default_factory=set)
    reasons: dict[Steps, str] = field(default_factory=dict)

    @property
    def root(self) -> Node:
        return Node(self, (), self.data)

    @property
    def ref(self) -> str:
        metadata = self.data.get("metadata")
        names = metadata if isinstance(metadata, dict) else {}
        name = names.get("name") or names.get("generateName")
        return printable_line(f"{self.data['kind']}/{name if isinstance(name, str) else ''}"[:320])

    def dropped(self) -> list[Dropped]:
        opened = {path[:n] for path in self.taken | self.reasons.keys() for n in range(len(path))}
        unused = "launcher has no such setting"

        def untouched(node: Node) -> Iterator[Steps]:
            if node.path in self.taken or node.path in self.reasons or node.value in (None, []):
                return
            if node.path not in opened:
                yield node.path
            elif isinstance(node.value, dict | list):
                keys = node.value if isinstance(node.value, dict) else range(len(node.value))
                for key in keys:
                    yield from untouched(Node(self, (*node.path, key), node.value[key]))

        reasons = {
            path: unused if path else "not part of a workload; apply it yourself if pods need it"
            for path in untouched(self.root)
        }
        found = [
            Dropped(self.ref, path, self.line_of(path), reason)
            for path, reason in (reasons | self.reasons).items()
        ]
        return sorted(found, key=lambda dropped: dropped.line)


@dataclass(frozen=True, eq=False)
class Node:
    """A place in an object. It is falsy where the file has nothing, or null."""

    source: Source
    path: Steps
    value: Any

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Node:
        return Node(self.source, (*self.path, key), self._typed(dict, {}).get(key))

    def at(self, *keys: str) -> Node:
        return reduce(Node.__getitem__, keys, self)

    def items(self) -> list[Node]:
        """The entries of a list."""
        values = self._typed(list, [])
        return [Node(self.source, (*self.path, i), value) for i, value in enumerate(values)]

    def entries(self) -> dict[str, Node]:
        """The entries of a mapping."""
        return {key: self[key] for key in self._typed(dict, {})}

    def take(self) -> Node:
        """Count it as carried over into the workload."""
        self.source.taken.add(self.path)
        return self

    def drop(self, reason: str) -> None:
        if self:
            self.source.reasons[self.path] = reason

    def peek(self) -> str:
        """Text that is looked at without being carried over."""
        self._require_storable()
        return str(self._typed(str, ""))

    def text(self) -> str:
        return self.take().peek()

    def name(self) -> str:
        if not self.text():
            raise self.invalid("is required")
        return self.text()

    def object_name(self) -> str:
        """The name by which other objects refer to this one."""
        if not re.fullmatch(SUBDOMAIN, self.peek()):
            raise self.invalid("should be a name of lower-case letters, digits, dashes and dots")
        return self.peek()

    def flag(self) -> bool:
        return bool(self.take()._typed(bool, False))

    def number(self, default: int, *, least: int = 0, most: int = _MAX_COUNT) -> int:
        """A count that is looked at without being carried over."""
        if not self:
            return default
        if type(self.value) is not int or not least <= self.value <= most:
            raise self.invalid(f"should be a whole number from {least} to {most}, without quotes")
        return self.value

    def count(self, default: int, *, least: int = 0, most: int = _MAX_COUNT) -> int:
        return self.take().number(default, least=least, most=most)

    def plain(self, shape: Any = None) -> Any:
        """A copy without nulls, checked against a `shape` as `mismatches` takes it."""
        copy = self._copy() if self.take() else None
        if self and shape:
            self._require(shape)
        return copy

    def _copy(self) -> Any:
        if len(self.path) > MAX_DEPTH:
            raise self.invalid(f"is nested more than {MAX_DEPTH} levels deep")
        self._require_storable()
        if isinstance(self.value, list):
            if empty := [item for item in self.items() if not item]:
                raise empty[0].invalid("is empty; remove it or give it a value")
            return [item._copy() for item in self.items()]
        if isinstance(self.value, dict):
            return {key: child._copy() for key, child in self.entries().items() if child}
        return self.value

    def _require_storable(self) -> None:
        try:
            storable("".join(t for t in (self.value, *self.path[-1:]) if isinstance(t, str)))
        except ValueError as error:
            raise self.invalid(str(error)) from None

    def _require(self, shape: Any) -> None:
        for path, problem in mismatches(self.value, shape, self.path):
            raise Node(self.source, path, None).invalid(problem)

    def _typed(self, expected: type, default: Any) -> Any:
        if not self:
            return default
        self._require(expected)
        if isinstance(self.value, dict | list):
            most = _MAX_ENTRIES_OF.get(str(self.path[-1]) if self.path else "", _MAX_ENTRIES)
            if len(self.value) > most:
                raise self.invalid(f"has {len(self.value)} entries, over the limit of {most}")
        return self.value

    @property
    def place(self) -> str:
        return f"{self.source.file}:{self.source.line_of(self.path)}"

    def evidence(self, detail: str) -> Evidence:
        return Evidence(self.place, printable_line(detail))

    def finding(self, code: str, cause: str, fix: str, *evidence: Evidence) -> Finding:
        cause, fix = printable_line(cause), printable_line(fix)
        return Finding(code, cause, fix, False, evidence, subjects=(self.source.ref,))

    def invalid(self, problem: str) -> InvalidInput:
        what = _dotted(self.path) or self.source.ref
        return InvalidInput(printable_line(f"{self.place}: {what} {problem}."))

    def unmodelled(self, shape: str, fix: str) -> Refused:
        cause = f"{self.place}: {self.source.ref} has {shape}, which launcher does not model."
        return Refused(printable_line(f"{cause} {fix}"), code="unsupported-shape")


def _dotted(path: Steps) -> str:
    return ".".join(str(step)[:100] for step in path)
