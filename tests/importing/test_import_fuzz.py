"""Damaged manifests give a result or one of launcher's own errors, never a traceback.

It runs for a second. LAUNCHER_FUZZ_SECONDS makes that longer, and LAUNCHER_FUZZ_SEED varies it.
"""

import contextlib
import json
import os
import random
import time

import pytest

from launcher.errors import LauncherError
from launcher.importers import check_manifest, import_manifest, to_python, to_yaml
from launcher.loading.load import load
from tests.importing.samples import OWN, UPSTREAM, data_of, size, walk, with_value

SECONDS = float(os.environ.get("LAUNCHER_FUZZ_SECONDS", "1"))
SEED = int(os.environ.get("LAUNCHER_FUZZ_SEED", "0"))

VALUES = [
    *(None, True, False, 0, 1, 2, 19, -1, 10**6, 10**30, 0.5, 1e308),
    *("", " ", "main", "prefill", "/", "/dev/shm", "1e999", "1Gi", "٣", "x" * 300, "\x1b[2J", "\0"),
    *("$(A)", "$$", "(", "\\", '"""', "a\nb", "a\r\n\tb ", "\ud800", "\u2028", "é\x85", "no", "<<"),
    *("$(GROVE_PCLQ_POD_INDEX)", "$LWS_X", "volcano", "kai-scheduler", "nvidia.com/gpu.clique"),
    *([], {}, [None], [[]], [{}], ["a"], [{"name": "a"}], {"a": None}, {"name": "main"}),
]
KEYS = """$patch nodeName items subPath binaryData secret configMap emptyDir limits requests claims
minAvailable startsAfter dependsOn scalingAdapter generateName rack-launcher/run resourceFieldRef
podTemplateOverrides targetJobs lifecycle schedulingGates scheduling.x-k8s.io/pod-group matchFields
overhead hostname gpuType grove.io/mnnvl-group podAntiAffinity volumeClaimTemplates"""


def mutated(rng, documents, pieces, keys):
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        path, old = rng.choice(list(walk(documents))[1:])
        key, piece = rng.choice(pieces)
        value = rng.choice(VALUES) if rng.random() < 0.6 else piece
        if isinstance(old, dict) and rng.random() < 0.8:
            # A piece under its own key is mostly valid, and so gets past the checks of shape.
            value = old | ({str(key): piece} if rng.random() < 0.5 else {rng.choice(keys): value})
        elif isinstance(old, list) and old and rng.random() < 0.6:
            value = [*old, rng.choice(old)]
        elif isinstance(old, str) and isinstance(value, str) and rng.random() < 0.5:
            value = old + value
        documents = with_value(documents, path, value)
    return documents


def damaged(rng, content):
    lines = content.split(b"\n")
    at = rng.randrange(len(lines))
    lines[at : at + rng.choice([0, 1, 1, 3])] = rng.choice(
        [[], [rng.choice(lines)], [lines[at][2:]], [lines[at] + rng.randbytes(2)], [b"---"]]
    )
    return b"\n".join(lines)


@pytest.mark.timeout(SECONDS + 240)
def test_damaged_manifests(tmp_path):
    rng = random.Random(SEED)
    files = [*sorted(OWN.glob("*.yaml")), *sorted(UPSTREAM.glob("*/*"))]
    samples = [data_of(file) for file in files]
    pieces = [(path[-1], value) for path, value in walk(samples) if len(path) > 1]
    keys = KEYS.split() + sorted({key for key, _ in pieces if isinstance(key, str)})
    deadline, tried, imported_count = time.monotonic() + SECONDS, 0, 0
    while time.monotonic() < deadline or imported_count < 5:
        tried += 1
        file = tmp_path / "manifest.yaml"
        if rng.random() < 0.2:
            file.write_bytes(damaged(rng, rng.choice(files).read_bytes()))
        else:
            items = mutated(rng, rng.choice(samples), pieces, keys)
            file.write_text(json.dumps({"kind": "List", "items": items}))
        try:
            for finding in check_manifest(file):
                assert str(finding).isprintable()
            imported = import_manifest(file)
        except LauncherError as error:
            assert str(error).isprintable()
            assert str(file) in str(error)
            continue
        imported_count += 1
        for name, text in (("w.py", to_python(imported)), ("w.yaml", to_yaml(imported))):
            (tmp_path / name).write_text(text)
            assert load(tmp_path / name) == imported.workload
        with contextlib.suppress(LauncherError):
            size(imported.workload)
    print(f"{tried} manifests, of which {imported_count} imported")
