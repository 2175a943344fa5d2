"""Steps for Argo Workflows, written with Hera."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from launcher.argo.builder import ArgoLauncher

__all__ = ["ArgoLauncher"]


def __getattr__(name: str) -> Any:
    # The step's own program lives in this package too, in an image that has no Hera.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from launcher.argo.builder import ArgoLauncher
    except ModuleNotFoundError as error:
        if error.name != "hera":
            raise
        raise ImportError("launcher.argo needs Hera: pip install 'rack-launcher[argo]'") from None
    return ArgoLauncher
