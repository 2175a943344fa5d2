"""No name that is derived from one run can be another's."""

from dataclasses import replace
from itertools import product

import pytest

from launcher import Disaggregated, Fleet, Role, Training
from launcher.placement.hardware import described_cluster
from launcher.plan.revision import compile_workload
from launcher.reconcile.prepare import prepare
from launcher.render import names
from tests.goldens import rendered


def service(name, **fields):
    roles = {"decode": Role(replicas=2, nodes=2), "files": {"/f": ""}}
    return Disaggregated(name=name, image="i:1", command=["run"], **roles, **fields)


def job(name, **fields):
    return Training(name=name, image="i:1", command=["run"], nodes=2, files={"/f": ""}, **fields)


def names_of(workload, rendering=None):
    """As `Kind/name`, over the first three attempts."""
    survey = described_cluster(Fleet(racks=1), "team", workload)
    launch, found = prepare(workload, workload.name, survey)[1].state, set()
    choices = replace(launch.choices, rendering=rendering or launch.choices.rendering)
    launch.revision = compile_workload(workload, choices)
    for attempt in range(3):
        launch.put(*(replace(r, attempt=attempt, stage="gated") for r in launch.replicas.values()))
        launch.put(*(replace(gang, attempt=attempt) for gang in launch.gangs.values()))
        found |= rendered(launch).keys()
    return found | {f"ConfigMap/{names.record(workload.name)}"}


STACKS = [
    (job, {}),
    (job, {"runtime": "jobset"}),
    (job, {"scheduler": "coscheduling"}),
    (service, {"scheduler": "coscheduling"}),
    (service, {"runtime": "grove"}),
]


@pytest.mark.parametrize("name", ["exp", "launcher-exp"])
@pytest.mark.parametrize(("make", "stack"), STACKS)
def test_a_run_named_after_any_object_of_another_shares_no_name_with_it(name, make, stack):
    ours = names_of(make(name, **stack))
    rivals = {ref.partition("/")[2].removeprefix(cut) for ref in ours for cut in ("", "launcher-")}
    for rival, (other, fields) in product(rivals - {name}, STACKS):
        assert not ours & names_of(other(rival, **fields)), rival


def test_a_new_run_keeps_clear_of_one_with_the_first_rendering():
    assert names_of(job("exp"), 1) & names_of(job("exp-r1"), 1) == {"Job/exp-r1"}
    assert not names_of(job("exp")) & names_of(job("exp-r1"), 1)
    assert not names_of(job("exp"), 1) & names_of(job("exp-r1"))


def test_a_services_address_is_its_name_whatever_that_looks_like():
    assert "Service/deepseek-r1-api" in names_of(service("deepseek-r1"))
