"""The objects of one file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from launcher.errors import InvalidInput
from launcher.loading.textfile import FilePath, source_name
from launcher.loading.yamlfile import read_documents
from launcher.manifests.source import Node, Source, Steps

MAX_OBJECTS = 256


class Manifest:
    def __init__(self, path: FilePath) -> None:
        self.file = file = source_name(path)
        documents = read_documents(path)
        self.sources = [s for doc in documents for s in _objects(file, doc.data, doc.line, ())]
        if len(self.sources) > MAX_OBJECTS:
            raise InvalidInput(f"{file}: holds over {MAX_OBJECTS} objects; split it by workload.")

    def all(self, kind: str) -> list[Node]:
        return [source.root for source in self.sources if source.data["kind"] == kind]

    def find(self, kind: str, name: str) -> Node | None:
        named = (o for o in self.all(kind) if o.at("metadata", "name").object_name() == name)
        return next(named, None)

    def domains(self) -> dict[str, Node]:
        """ComputeDomains by the name of the claim template that each makes."""
        return {
            domain.at("spec", "channel", "resourceClaimTemplate", "name").object_name(): domain
            for domain in self.all("ComputeDomain")
        }


def take_identity(obj: Node, *versions: str) -> None:
    if obj["apiVersion"].take().value not in versions:
        raise obj["apiVersion"].invalid(f"should be {' or '.join(versions)}")
    obj["kind"].take()
    obj.at("metadata", "name").take()


def _objects(file: str, data: Any, line_of: Callable[[Steps], int], at: Steps) -> Iterator[Source]:
    source = Source(file, data, lambda path: line_of((*at, *path)))
    if not isinstance(data, dict) or not isinstance(data.get("kind"), str):
        raise InvalidInput(
            f"{file}:{line_of(at)}: this is not a Kubernetes object, as it has no `kind`. "
            "For a Helm chart or a kustomization, give the rendered output."
        )
    if data["kind"] != "List":
        yield source
        return
    for item in source.root["items"].items():
        yield from _objects(file, item.value, line_of, (*at, *item.path))
