"""Everything launcher raises. The class tells a program what to do next."""

from __future__ import annotations

from collections.abc import Iterable

from launcher.findings import Finding


class LauncherError(Exception):
    """The base of every error: a stable `code`, whether it is `retryable`, and its `findings`."""

    code = "error"
    retryable = False

    def __init__(
        self,
        message: str = "",
        *,
        code: str | None = None,
        retryable: bool | None = None,
        findings: Iterable[Finding] = (),
    ) -> None:
        self.findings = tuple(findings)
        first = self.findings[0] if self.findings else None
        self.code = code or (first.code if first else self.code)
        if retryable is not None:
            self.retryable = retryable
        super().__init__(message or str(first or self.code))

    @property
    def exit_code(self) -> int:
        return 75 if self.retryable else 1


class InvalidInput(LauncherError):
    """A workload, file or argument is wrong. Nothing was changed."""

    code = "invalid-input"

    @property
    def exit_code(self) -> int:
        return 2


class Refused(LauncherError):
    """The request cannot work on this cluster as it stands. Nothing was changed."""

    code = "refused"


class RunFailed(LauncherError):
    """The run ended, or was ended, without reaching the phase that was asked for."""

    code = "run-failed"


class RunNotFound(LauncherError):
    """There is no run of that name in the namespace."""

    code = "run-not-found"


class WaitTimeout(LauncherError):
    """The caller's time ran out. `Run.retry` resumes the launch."""

    code = "timeout"
    retryable = True


class ClusterError(LauncherError):
    """The cluster could not be reached, or it refused a request."""

    code = "cluster-error"
