"""Dynamo's operator. Its PodCliqueSet or LeaderWorkerSet has a module of its own."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnose import operators
from launcher.diagnose.view import SnapshotView
from launcher.findings import Finding
from launcher.integrations.dynamo.kinds import DYNAMO_ALPHA, DYNAMO_BETA
from launcher.kube.kinds import Kind
from launcher.kube.objects import condition, dig, ref_of

KINDS = (
    DYNAMO_BETA,
    DYNAMO_ALPHA,
    Kind(DYNAMO_BETA.api_version, "DynamoComponentDeployment"),
    Kind(DYNAMO_ALPHA.api_version, "DynamoComponentDeployment"),
)


def findings(view: SnapshotView) -> Iterator[Finding]:
    # A cluster that serves both versions shows each object twice.
    graphs = {ref_of(obj): obj for obj in operators.live(view, DYNAMO_ALPHA, DYNAMO_BETA)}
    yield from operators.silent(view, list(graphs.values()), "Dynamo's operator")
    for graph in graphs.values():
        # The reason `insufficient_capacity` is left unsaid: it is given for gated pods too.
        if dig(graph, "status", "state") == "failed":
            ready = condition(graph, "Ready")
            message = ready.get("message") or ready.get("reason") or "its state is failed"
            yield operators.error(graph, "Dynamo's operator", message)
