"""A value as Python source, which unlike a pickle means the same to every version of Python."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import functools
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any, TypeVar

from launcher.spec.values import MAX_DEPTH

_MAX_ITEMS = 1_000_000
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|KEY)$", re.IGNORECASE)


class Unshippable(Exception):
    """Its text continues "it is ...", and ends with the fix."""


@dataclasses.dataclass(frozen=True)
class Call:
    """Stands for a value that the pod works out."""

    function: Callable[[Any], Any]
    argument: Any


class Expressions:
    """`refer` gives the source for what has a name, such as a class, and None for the rest."""

    def __init__(self, refer: Callable[[Any], str | None]) -> None:
        self._refer = refer
        self._items = 0
        self._secrets = {
            value: name
            for name, value in os.environ.items()
            if _SECRET_NAME.search(name) and len(value) >= 12
        }

    def of(self, value: Any, depth: int = 0) -> str:
        self._items += 1
        if depth > MAX_DEPTH or self._items > _MAX_ITEMS:
            raise Unshippable("too large or too deeply nested. Read it from a volume instead.")
        inner = functools.partial(self.of, depth=depth + 1)
        kind = type(value)
        if kind is str and value in self._secrets:
            raise Unshippable(
                f"the value of ${self._secrets[value]}, and shipped code is stored in the clear. "
                "Give it through `secrets`, and read os.environ inside the function."
            )
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if kind is int and value.bit_length() > 256:
            return hex(value)
        if value is None or value is ... or kind in (bool, int, float, str, bytes):
            return ascii(value)
        if kind is list:
            return f"[{', '.join(map(inner, value))}]"
        if kind is tuple:
            return f"({''.join(f'{inner(item)}, ' for item in value)})"
        if kind is dict:
            return f"{{{', '.join(f'{inner(k)}: {inner(v)}' for k, v in value.items())}}}"
        if kind in (set, frozenset):
            return f"{inner(kind)}([{', '.join(sorted(map(inner, value)))}])"
        if reference := self._refer(value):
            return reference
        if isinstance(value, enum.Enum):
            return f"{inner(kind)}({inner(value.value)})"
        maker, arguments, keywords = _recipe(value)
        spread = [f"**{inner(keywords)}"] if keywords else []
        made = f"{inner(maker)}({', '.join([*map(inner, arguments), *spread])})"
        is_users = dataclasses.is_dataclass(value) and kind is not Call
        if is_users and (state := self._state(value, keywords, inner)):
            put = f"{inner(object)}.__setattr__(o, *item)"
            return f"(lambda o, s: ([{put} for item in s], o)[1])({made}, [{', '.join(state)}])"
        return made

    def _state(self, value: Any, given: dict[str, Any], inner: Callable[[Any], str]) -> list[str]:
        """What a dataclass's constructor would change again, or would not set."""
        own = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        derives, state = hasattr(value, "__post_init__"), []
        for name, held in (own | getattr(value, "__dict__", {})).items():
            try:
                state += [inner((name, held))] if derives or name not in given else []
            except Unshippable:
                if not derives:  # otherwise __post_init__ is left to make it in the pod
                    raise
        return state


def _recipe(value: Any) -> tuple[Any, Iterable[Any], dict[str, Any]]:
    """A public callable and the arguments with which it makes `value` again."""
    kind = type(value)
    if kind is Call:
        return value.function, (value.argument,), {}
    if dataclasses.is_dataclass(value):
        given = [field.name for field in dataclasses.fields(value) if field.init]
        return kind, (), {name: getattr(value, name) for name in given}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return kind, value, {}
    if kind in (argparse.Namespace, SimpleNamespace):
        return kind, (), vars(value)
    if isinstance(value, functools.partial):
        return kind, (value.func, *value.args), value.keywords
    if isinstance(value, PurePath):
        return kind, (str(value),), {}
    if isinstance(value, re.Pattern):
        return re.compile, (value.pattern, int(value.flags)), {}
    if isinstance(value, TypeVar):
        return kind, (value.__name__,), {}
    try:
        maker, arguments, *state = value.__reduce_ex__(2)
        if not maker.__name__.startswith("_") and all(part is None for part in state):
            return maker, arguments, {}
    except Exception:  # whatever the value's own code raises, it cannot be made again
        pass
    raise Unshippable(
        f"or holds a {kind.__qualname__} object. Create that inside the function, or pass plain "
        "data: numbers, text, lists, dicts and dataclasses."
    )
