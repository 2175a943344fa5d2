"""Records that a release stored are rendered as that release did. Never regenerate these."""

import json
from pathlib import Path

import pytest

from launcher.drive import record
from launcher.kube import kinds, labels
from tests.goldens import rendered

STORED = Path(__file__).with_name("stored")
CASES = [
    pytest.param(number, case, id=f"{number}-{case['case']}")
    for path in sorted(STORED.glob("rendering-*.jsonl"))
    for number in [path.stem.removeprefix("rendering-")]
    for case in map(json.loads, path.read_text().splitlines())
]


def opened(version, case):
    metadata = {"labels": {labels.RUN: case["name"], labels.RECORD: version}}
    data = {"workload.json": json.dumps(case["workload"]), "state.json": json.dumps(case["state"])}
    return record.decode(kinds.CONFIG_MAP.new("r", "team", metadata=metadata, data=data)).launch


@pytest.mark.parametrize(("version", "case"), CASES)
def test_a_stored_record_renders_the_same_objects(version, case):
    assert rendered(opened(version, case)) == case["objects"]


@pytest.mark.parametrize(("version", "case"), CASES)
def test_a_stored_record_is_written_back_as_it_was(version, case):
    launch = opened(version, case)
    written = record.encode(launch)["data"]
    assert json.loads(written["state.json"]) == case["state"]
    assert json.loads(written["workload.json"]) == case["workload"]
    assert record.format_of(launch) == version
