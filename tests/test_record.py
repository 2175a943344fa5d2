"""The record is a stored format."""

import base64
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from launcher import Disaggregated, Finding, LauncherError, Role
from launcher.findings import Evidence
from launcher.kube import kinds, labels
from launcher.plan.choices import Choices
from launcher.plan.revision import compile_workload
from launcher.reconcile.resets import storable
from launcher.spec.document import to_document
from launcher.spec.values import MAX_NODES, MAX_REPLICAS, MAX_SPEC_BYTES
from launcher.state import record
from launcher.state.run import Assignment, RunState

STORED = Path(__file__).with_name("stored")


def config_map(launch, version="1"):
    metadata = {"labels": {labels.RUN: launch.name, labels.RECORD: version}}
    return kinds.CONFIG_MAP.new("launcher-s", "default", metadata=metadata, **record.encode(launch))


def test_a_record_of_format_1_opens_whole():
    stored = json.loads((STORED / "record-1.json").read_text())
    launch = record.decode(stored).state
    assert launch.revision.workload.prefill.replicas == 3
    assert launch.replicas["decode-0"].assignment.rack == "rack-1"
    written = record.encode(launch)["data"]
    assert json.loads(written["workload.json"]) == json.loads(stored["data"]["workload.json"])
    assert (
        json.loads(stored["data"]["state.json"]).items()
        <= json.loads(written["state.json"]).items()
    )


def test_a_later_format_asks_for_an_upgrade():
    workload = Disaggregated(name="s", image="i", decode=Role(gpus=4))
    with pytest.raises(LauncherError, match="Upgrade launcher"):
        record.decode(
            config_map(RunState("default", "s", compile_workload(workload, Choices())), "3")
        )


def test_the_largest_run_fits_in_its_config_map_at_its_worst():
    rng = random.Random(0)
    role = Role(replicas=MAX_REPLICAS, nodes=MAX_NODES // MAX_REPLICAS)
    bare = Disaggregated(name="s", image="i", decode=role, files={"/f": ""})
    padding = "x" * (MAX_SPEC_BYTES - len(json.dumps(to_document(bare))))
    launch = RunState(
        "default",
        "s",
        compile_workload(bare.model_copy(update={"files": {"/f": padding}}), Choices()),
    )
    launch.sync_replicas()
    racks = [f"{rng.randbytes(18).hex()}.32766" for _ in range(MAX_NODES // 16)]

    def moment():
        return 1.8e9 + rng.uniform(0, 1e5)

    for number, replica in enumerate(list(launch.replicas.values())):
        assignment = Assignment(racks[number // 4], number // 4, number)
        launch.domains[number] = 4
        launch.put(
            replace(
                replica,
                attempt=3,
                stage="released",
                assignment=assignment,
                since=moment(),
                served=moment(),
            )
        )
        evidence = tuple(
            Evidence(f"Pod/{rng.randbytes(8).hex()}", rng.randbytes(200).hex()) for _ in range(8)
        )
        why = storable(Finding("crash-loop", rng.randbytes(100).hex(), "Fix it.", False, evidence))
        launch.put(replace(launch.gangs[replica.gang], failures=2, not_before=moment(), why=why))

    stored = config_map(launch)
    packed = base64.b64decode(stored["binaryData"]["state.json.gz"])
    assert len(packed) + len(stored["data"]["workload.json"]) < 1024 * 1024
    assert record.decode(stored).state.replicas == launch.replicas
