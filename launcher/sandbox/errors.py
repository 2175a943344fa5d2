from launcher.errors import LauncherError


class SandboxError(LauncherError):
    """The sandbox could not be installed, started or reached."""

    code = "sandbox-error"
