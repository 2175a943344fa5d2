"""A manifest file, read through cursors that remember what was used.

Whatever no cursor took is reported as dropped, so a field that the readers have never heard of
cannot vanish.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from launcher.errors import InvalidInput, Refused
from launcher.findings import Evidence
from launcher.kube.resources import parse_quantity
from launcher.spec.values import MAX_DEPTH
from launcher.text import printable_line

Steps = tuple[str | int, ...]

_MAX_COUNT = 1_000_000
MAX_ENTRIES = 2048
_MAX_ENTRIES_OF = dict.fromkeys(("containers", "initContainers", "resourceClaims"), 64)
_BROKEN = re.compile("[\0\ud800-\udfff]")
_WORDS = {dict: "a mapping", list: "a list", str: "text (put it in quotes)", bool: "true or false"}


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
        node = self
        for key in keys:
            node = node[key]
        return node

    def items(self) -> list[Node]:
        """The entries of a list."""
        values = self._typed(list, [])
        return [Node(self.source, (*self.path, i), value) for i, value in enumerate(values)]

    def entries(self) -> dict[str, Node]:
        """The entries of a mapping."""
        return {key: self[key] for key in self._typed(dict, {})}

    def take(self) -> Node:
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
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", self.peek()):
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
        """A copy without nulls, checked against `shape`: a type, `[item]` or `{key: shape}`.

        The key `*` stands for any other, and a key ending in `!` is required.
        """
        self.take()
        return self._copy(shape) if self else None

    def _copy(self, shape: Any) -> Any:
        if len(self.path) > MAX_DEPTH:
            raise self.invalid(f"is nested more than {MAX_DEPTH} levels deep")
        self._require_storable()
        if shape is parse_quantity:
            try:
                parse_quantity(str(self.value)[:80])
            except ValueError:
                raise self.invalid("should be a quantity such as 4, 500m or 64Gi") from None
        elif shape is not None:
            self._typed(shape if isinstance(shape, type) else type(shape), None)
        if isinstance(self.value, list):
            inner = shape[0] if isinstance(shape, list) else None
            if empty := [item for item in self.items() if not item]:
                raise empty[0].invalid("is empty; remove it or give it a value")
            return [item._copy(inner) for item in self.items()]
        if isinstance(self.value, dict):
            known = shape if isinstance(shape, dict) else {}
            for key in known:
                if key.endswith("!") and self[key[:-1]].value in (None, "", []):
                    raise self[key[:-1]].invalid("is required")
            return {
                key: child._copy(known.get(key) or known.get(f"{key}!") or known.get("*"))
                for key, child in self.entries().items()
                if child
            }
        return self.value

    def _require_storable(self) -> None:
        if any(isinstance(t, str) and _BROKEN.search(t) for t in (self.value, *self.path[-1:])):
            raise self.invalid("holds a NUL or a broken character, which a pod cannot be given")

    def _typed(self, expected: type, default: Any) -> Any:
        if not self:
            return default
        if not isinstance(self.value, expected):
            raise self.invalid(f"should be {_WORDS.get(expected, 'a whole number')}")
        if isinstance(self.value, dict | list):
            most = _MAX_ENTRIES_OF.get(str(self.path[-1]) if self.path else "", MAX_ENTRIES)
            if len(self.value) > most:
                raise self.invalid(f"has {len(self.value)} entries, over the limit of {most}")
        return self.value

    @property
    def place(self) -> str:
        return f"{self.source.file}:{self.source.line_of(self.path)}"

    def evidence(self, detail: str) -> Evidence:
        return Evidence(self.place, printable_line(detail))

    def invalid(self, problem: str) -> InvalidInput:
        what = _dotted(self.path) or self.source.ref
        return InvalidInput(printable_line(f"{self.place}: {what} {problem}."))

    def unmodelled(self, shape: str, fix: str) -> Refused:
        cause = f"{self.place}: {self.source.ref} has {shape}, which launcher does not model."
        return Refused(printable_line(f"{cause} {fix}"), code="unsupported-shape")


def _dotted(path: Steps) -> str:
    return ".".join(str(step)[:100] for step in path)
