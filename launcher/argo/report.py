"""What a step tells Argo: outputs, progress, and the line that the UI shows for a failure."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from launcher.errors import LauncherError
from launcher.status import Status
from launcher.text import printable_line

OUTPUTS = ("run", "phase", "endpoint", "diagnosis")
_MAX_TEXT = 2000


class Report:
    """Argo reads the files once the step has ended, however it ended, so they are kept current."""

    def __init__(self, folder: Path, run: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._written: dict[Path, str] = {}
        self._outputs(**dict.fromkeys(OUTPUTS, "") | {"run": run})

    def update(self, status: Status, *, done: bool = False) -> None:
        diagnosis = _without_tags(str(status.findings[0])) if status.findings else ""
        self._outputs(phase=status.phase, endpoint=status.endpoint or "", diagnosis=diagnosis)
        if path := os.environ.get("ARGO_PROGRESS_FILE"):
            # Each pod is scheduled and then ready; the last unit is the phase that was asked for.
            total = 2 * status.pods + 1
            reached = min(sum(gang.scheduled + gang.ready for gang in status.gangs), total - 1)
            with contextlib.suppress(OSError), open(path, "a") as file:
                if self._is_new(Path(path), line := f"{total if done else reached}/{total}\n"):
                    file.write(line)

    def fail(self, error: LauncherError) -> None:
        self._outputs(diagnosis=summary(error))

    def _outputs(self, **values: str) -> None:
        for name, value in values.items():
            if self._is_new(path := self._folder / name, value):
                draft = path.with_suffix(".draft")
                draft.write_text(value, "utf-8")
                draft.replace(path)

    def _is_new(self, path: Path, text: str) -> bool:
        is_new, self._written[path] = self._written.get(path) != text, text
        return is_new


def summary(error: LauncherError) -> str:
    """Without a container's log lines, which may hold secrets."""
    return _without_tags(f"{error.code}: {error.findings[0] if error.findings else error}")


def _without_tags(text: str) -> str:
    """One line with no tag in it: Argo scans an output again wherever it is substituted."""
    return re.sub(r"\{(?=\{)", "{ ", printable_line(" ".join(text.split())))[:_MAX_TEXT]
