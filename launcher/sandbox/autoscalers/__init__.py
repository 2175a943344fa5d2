"""Simulated autoscalers. They see only what the real ones see: no gangs, and no racks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Literal, Protocol

from launcher.cluster.api import Api
from launcher.errors import InvalidInput
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.sandbox import crds
from launcher.sandbox.autoscalers.cluster_autoscaler import ClusterAutoscaler
from launcher.sandbox.autoscalers.karpenter import NODE_CLAIM, NODE_POOL, Karpenter
from launcher.sandbox.autoscalers.options import Options, Pool
from launcher.sandbox.controller import Controller

__all__ = ["Autoscaling", "Pool"]


class _Host(Protocol):
    api: Api

    def enable(self, controller: type[Controller], **options: Any) -> None: ...

    def install_crds(self, sources: Iterable[Obj]) -> list[str]: ...


class Autoscaling:
    """The method of a Sandbox that adds an autoscaler."""

    def add_autoscaler(
        self: _Host,
        kind: Literal["cluster-autoscaler", "karpenter"] = "cluster-autoscaler",
        *pools: Pool,
        **options: Any,
    ) -> None:
        """Run an autoscaler until `reset`. Calling again changes its pools and options.

        The default is one empty `Pool()`. `options` are the fields of `Options`.
        """
        if kind not in ("cluster-autoscaler", "karpenter"):
            raise InvalidInput(
                f"The autoscaler is 'cluster-autoscaler' or 'karpenter', not {kind!r}."
            )
        known = Options.__dataclass_fields__.keys() - {"pools"}
        if unknown := options.keys() - known:
            raise InvalidInput(
                f"An autoscaler has no option {min(unknown)!r}. It has {', '.join(sorted(known))}."
            )
        chosen = Options(pools or (Pool(),), **options)
        if kind == "karpenter":
            needed = [_crd(NODE_POOL, "Cluster"), _crd(NODE_CLAIM, "Cluster")]
        else:
            served = chosen.provisioning_requests != "absent"
            needed = [_crd(kinds.PROVISIONING_REQUEST, "Namespaced")] if served else []
        present = crds.installed(self.api)  # upstream's own definitions are kept
        self.install_crds([crd for crd in needed if crd["metadata"]["name"] not in present])
        self.enable(Karpenter if kind == "karpenter" else ClusterAutoscaler, **asdict(chosen))


def _crd(kind: Kind, scope: str) -> Obj:
    version = {
        "name": kind.api_version.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
    }
    spec = {
        "group": kind.group,
        "scope": scope,
        "names": {"kind": kind.name, "plural": kind.plural},
        "versions": [version],
    }
    return kinds.CRD.new(f"{kind.plural}.{kind.group}", spec=spec)
