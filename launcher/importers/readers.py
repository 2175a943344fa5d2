"""One reader for each kind of manifest."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from launcher.errors import InvalidInput
from launcher.integrations.dynamo import importer as dynamo
from launcher.integrations.grove import importer as grove
from launcher.integrations.jobset import importer as jobs
from launcher.integrations.lws import importer as lws
from launcher.integrations.trainer import importer as kubeflow
from launcher.manifests.layout import Layout
from launcher.manifests.manifest import Manifest, take_identity
from launcher.manifests.source import Node
from launcher.spec.base import suggest
from launcher.spec.document import API_VERSION
from launcher.text import printable_line

_READERS: dict[str, tuple[tuple[str, ...], Callable[[Layout], None]]] = {
    "DynamoGraphDeployment": (("nvidia.com/v1alpha1", "nvidia.com/v1beta1"), dynamo.read),
    "PodCliqueSet": (("grove.io/v1alpha1",), grove.read),
    "LeaderWorkerSet": (("leaderworkerset.x-k8s.io/v1",), lws.read),
    "JobSet": (("jobset.x-k8s.io/v1alpha2",), jobs.read_job_set),
    "TrainJob": (("trainer.kubeflow.org/v1alpha1",), kubeflow.read_train_job),
    "PyTorchJob": (("kubeflow.org/v1",), kubeflow.read_pytorch_job),
    "MPIJob": (("kubeflow.org/v2beta1", "kubeflow.org/v1"), kubeflow.read_mpi_job),
    "Job": (("batch/v1",), jobs.read_job),
}
_SERVICES = ("DynamoGraphDeployment", "PodCliqueSet", "LeaderWorkerSet")
_COMPANIONS = (
    *("ComputeDomain", "ConfigMap", "PersistentVolumeClaim", "PodGroup"),
    *("TrainingRuntime", "ClusterTrainingRuntime"),
)


def read_layouts(manifest: Manifest) -> list[Layout]:
    """Every workload in the file; there is at least one."""
    layouts = []
    for source in manifest.sources:
        _require_exact_kind(source.root["kind"])
        if (kind := source.data["kind"]) in _READERS:
            versions, read = _READERS[kind]
            take_identity(source.root, *versions)
            layouts.append(Layout(manifest, source.root, training=kind not in _SERVICES))
            read(layouts[-1])
    if not layouts:
        raise InvalidInput(printable_line(f"{manifest.file}: {_nothing_to_read(manifest)}"))
    return layouts


def _require_exact_kind(kind: Node) -> None:
    """A misspelt ComputeDomain would otherwise pass for an unrelated object."""
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKC", kind.peek()).lower())
    for known in (*_READERS, *_COMPANIONS):
        if letters == known.lower() and kind.peek() != known:
            raise kind.invalid(f"should be spelt {known}")


def _nothing_to_read(manifest: Manifest) -> str:
    if any(source.data.get("apiVersion") == API_VERSION for source in manifest.sources):
        return "this is already a launcher workload; `launcher plan` checks it."
    kinds = list(dict.fromkeys(source.data["kind"][:63] for source in manifest.sources))
    hint = next(filter(None, (suggest(kind, _READERS) for kind in kinds)), "")
    holds = f"only {', '.join(kinds[:8])}" if kinds else "no object"
    return f"holds {holds}. launcher reads {', '.join(_READERS)}.{hint}"
