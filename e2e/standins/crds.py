"""Upstream's CRDs, read where they lie."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

import pytest
import yaml

from launcher.kube.kinds import Obj

FOLDER = Path(os.environ.get("LAUNCHER_E2E_CRDS") or Path(__file__).parents[3] / "shared" / "crds")


@cache
def upstream_crds(pattern: str) -> list[Obj]:
    """Skips the test if no file matches."""
    if not (paths := sorted(FOLDER.glob(pattern))):
        pytest.skip(f"{pattern} is not in {FOLDER}; set LAUNCHER_E2E_CRDS to upstream's CRDs")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    documents = [doc for path in paths for doc in yaml.load_all(path.read_bytes(), loader) if doc]
    return [_without_prose(crd) for crd in documents]


def _without_prose(schema):
    """Descriptions are most of a CRD's size, and validate nothing."""
    if isinstance(schema, list):
        return [_without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _without_prose(value)
        for key, value in schema.items()
        if not (key == "description" and isinstance(value, str))
    }
