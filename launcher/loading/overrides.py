"""`--set field.subfield=value`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from launcher.errors import InvalidInput
from launcher.loading.spelling import TEXT_MAPS, FieldPath, as_value, field_of
from launcher.loading.yamlfile import Node, parse_documents, resolve
from launcher.spec.template import literal
from launcher.spec.values import MAX_DEPTH
from launcher.text import printable_line

_NAMES = ("name", "generate_name")


@dataclass(frozen=True)
class Override:
    path: tuple[str, ...]
    text: str
    verbatim: bool = False
    """The text is one value as it stands: never a list, a mapping, `null` or a `$(NAME)`."""

    @classmethod
    def parse(cls, assignment: str, *, verbatim: bool = False) -> Override:
        """Dots part the steps, except in a key of `env`, `labels` and the like, or as `\\.`."""
        target, equals, text = assignment.partition("=")
        path: list[str] = []
        for step in re.split(r"(?<!\\)\.", re.sub(r"\[(\d+)\]", r".\1", target.strip())):
            if len(path) > 1 and path[-2] == field_of(path) and path[-2] in TEXT_MAPS:
                path[-1] += "." + step
            else:
                path.append(step)
        if not equals or not all(path) or len(path) > MAX_DEPTH:
            raise InvalidInput(
                f"--set {printable_line(target[:80])}: expected FIELD=VALUE, "
                "such as decode.replicas=2."
            )
        return cls(tuple(step.replace("\\.", ".") for step in path), text, verbatim)

    @property
    def place(self) -> str:
        """Without the value, which may be private."""
        return printable_line(f"--set {'.'.join(self.path)[:120]}")

    def touches(self, path: FieldPath) -> bool:
        """Whether it sets `path`, something inside it, or something around it."""
        return all(str(a) == b for a, b in zip(path, self.path, strict=False))

    def apply(self, fields: dict[str, Any]) -> dict[str, Any]:
        if self.path[0] in _NAMES:
            fields = {key: value for key, value in fields.items() if key not in _NAMES}
        changed: dict[str, Any] = self._put(fields, self.path, self._value("function" in fields))
        return changed

    def _value(self, has_function: bool) -> Any:
        """None removes the field."""
        field = field_of(self.path)
        if self.verbatim and field in ("command", "args"):
            return literal(self.text)
        if self.text == "null" and not self.verbatim:
            return None
        for_function = has_function and field == "args"
        is_text = field in (*TEXT_MAPS, "command", "args") and field != self.path[-1]
        is_yaml = self.text.startswith(("[", "{", '"', "'")) and not self.verbatim
        if is_yaml and (for_function or not is_text):
            node = parse_documents(self.text, self.place)[0].root
        elif resolve(self.text) is None:
            node = Node(self.text, 1)
        else:
            node = Node(resolve(self.text), 1, self.text)
        return node.plain() if for_function else as_value(node, self.path)

    def _put(self, holder: Any, path: Sequence[str], value: Any) -> Any:
        """A changed copy of `holder`."""
        if not path:
            return value
        step, rest = path[0], path[1:]
        is_index = bool(re.fullmatch(r"[0-9]{1,9}", step))
        if holder is None and value is None:
            return None
        if holder is None or holder is False:
            holder = [] if is_index and field_of(self.path) not in TEXT_MAPS else {}
        if isinstance(holder, dict):
            inner = self._put(holder.get(step), rest, value)
            if inner is None:
                return {key: item for key, item in holder.items() if key != step}
            return holder | {step: inner}
        if not isinstance(holder, list):
            raise InvalidInput(f"{self.place}: the value before {step!r} has no fields to set.")
        if not is_index or int(step) > len(holder):
            raise InvalidInput(
                f"{self.place}: this is a list of {len(holder)}; give an index from 0, "
                f"or {len(holder)} to add an item."
            )
        index = int(step)
        inner = self._put(holder[index] if index < len(holder) else None, rest, value)
        return [*holder[:index], *([] if inner is None else [inner]), *holder[index + 1 :]]
