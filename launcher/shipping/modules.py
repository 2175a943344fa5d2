"""Whether a pod can import what the user's code refers to, and by which name."""

from __future__ import annotations

import contextlib
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from launcher.loading.pyfile import MODULE_NAME
from launcher.shipping.folder import Folder


class Modules:
    def __init__(self, folder: Folder | None, packages: Sequence[str]) -> None:
        self._folder = folder
        self._packages = {re.split(r"[^-\w]", p)[0].lower().replace("-", "_") for p in packages}
        self.search_path: set[str] = set()
        """The folders of `workdir` that imports start from."""

    def can_import(self, name: str) -> bool:
        """Libraries are taken to be in the image. The user's own modules must be shipped."""
        module = sys.modules.get(name)
        if module is None or name in ("__main__", MODULE_NAME):
            return False
        place = getattr(module, "__file__", None) or next(
            iter(getattr(module, "__path__", ())), None
        )
        if place is None or name.partition(".")[0].lower() in self._packages:
            return True
        path = Path(place).resolve()
        return _is_installed(path) or self._is_shipped(name, path)

    def _is_shipped(self, name: str, path: Path) -> bool:
        if self._folder is None or not path.is_relative_to(self._folder.root):
            return False
        relative = path.relative_to(self._folder.root)
        steps_up = name.count(".") + (path.stem == "__init__")
        if steps_up >= len(relative.parents):
            return False
        self.search_path.add(relative.parents[steps_up].as_posix())
        return path.is_dir() or relative.as_posix() in self._folder.entries


def public_name(value: Any) -> tuple[str, str] | None:
    """The module and attribute that hold `value`.

    The shortest module wins, since the inner ones are renamed from version to version.
    """
    for name in _own_names(value):
        for owner in (value, type(value), type(getattr(value, "__self__", None))):
            parts = str(getattr(owner, "__module__", "")).split(".")
            for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
                with contextlib.suppress(AttributeError):
                    if attrgetter(name)(sys.modules.get(module)) is value:
                        return module, name
    return None


def submodules(module: ModuleType, attributes: Sequence[str]) -> Iterator[str]:
    """Those that `module.a.b` passes through, which importing `module` alone may not load."""
    name = module.__name__
    for attribute in attributes:
        if (name := f"{name}.{attribute}") not in sys.modules:
            return
        yield name


def _own_names(value: Any) -> Iterator[str]:
    for attribute in ("__qualname__", "__name__"):
        if isinstance(name := getattr(value, attribute, None), str):
            yield name
    # A library's constants, such as torch.bfloat16 or os.environ, are known only to its module.
    home = sys.modules.get(type(value).__module__)
    if home and home.__name__ not in ("builtins", "__main__", MODULE_NAME):
        yield from (name for name, member in list(vars(home).items()) if member is value)


def _is_installed(path: Path) -> bool:
    standard_library = Path(sysconfig.get_path("stdlib")).resolve()
    in_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_site or path.is_relative_to(standard_library)
