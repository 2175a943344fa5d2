"""A workload and a cluster go in; a plan or a refusal comes out."""

import json

import pytest

from launcher import InvalidInput, Refused
from tests.reconcile import adapter
from tests.reconcile.builders import (
    GPU,
    NOW,
    RACK,
    cluster,
    cordoned,
    edit,
    having,
    hidden,
    job,
    lost,
    quota,
    rival,
    service,
    tainted,
    taken,
    unracked,
)
from tests.reconcile.cases import including

REQUESTS = ("autoscaling.x-k8s.io/v1", "ProvisioningRequest")
AUTOSCALER = having(autoscalers=("cluster-autoscaler",))
NO_DRIVER = having(domain_mode=None)

VIEWS = {
    "racks": lambda plan: [replica.rack for gang in plan.gangs for replica in gang.replicas],
    "pods": lambda plan: [replica.pods for gang in plan.gangs for replica in gang.replicas],
    "domains": lambda plan: sorted(domain.num_nodes for domain in plan.domains),
    "fits_now": lambda plan: plan.fits_now,
    "findings": lambda plan: [found.code for found in plan.findings],
    "notes": lambda plan: " ".join(plan.notes),
    "order": lambda plan: list(plan.order),
}


def row(name, workload, sizes, *changes, **want):
    """`want` has keys of `VIEWS` or of the plan's choices."""
    return pytest.param(workload, sizes, changes, want, id=name)


def rows(*cases):
    return pytest.mark.parametrize(("workload", "sizes", "changes", "want"), cases)


def planned(workload, sizes, changes, want):
    plan = adapter.plan(workload, cluster(sizes, changes), NOW)
    return {key: VIEWS[key](plan) if key in VIEWS else plan.choices[key] for key in want}


@rows(
    row("as few racks as possible", service(2), {"a": 2, "b": 2, "c": 5}, racks=["c", "c"]),
    row("then the fullest that will do", service(), {"a": 4, "b": 4}, taken("b1"), racks=["b"]),
    row(
        "a replica never straddles racks",
        service(2),
        {"a": 3, "b": 1},
        racks=["a", None],
        fits_now=False,
    ),
    row("a cordoned node is not free", service(), {"a": 2, "b": 4}, cordoned("a1"), racks=["b"]),
    row("nor a lost one", service(), {"a": 2, "b": 4}, lost("a1"), racks=["b"]),
    row("nor a tainted one", service(), {"a": 2, "b": 4}, tainted("a1", "mine"), racks=["b"]),
    row(
        "unless the taint is tolerated",
        service(tolerations=[{"key": "mine", "operator": "Exists"}]),
        {"a": 2, "b": 4},
        tainted("a1", "mine"),
        racks=["a"],
    ),
    row(
        "fit is judged node by node",
        service(),
        {"a": 4},
        taken("a1 a2 a3", gpus=1),
        fits_now=False,
        findings=["nodes-fragmented"],
    ),
    row(
        "CPU counts as well as GPUs",
        service(resources={"cpu": "32"}),
        {"a": 2, "b": 4},
        edit("Node", "a1", status={"allocatable": {"cpu": "8", "pods": "110", GPU: "4"}}),
        racks=["b"],
    ),
    row("small pods share a node", service(4, gpus=1), {"a": 1}, fits_now=True, domains=[]),
    row("the workload's racks", service(racks=["b"]), {"a": 2, "b": 4}, racks=["b"]),
    row("the workload's avoid_nodes", service(avoid_nodes=["a1"]), {"a": 2, "b": 4}, racks=["b"]),
    row(
        "one-rack takes the smallest that holds everything",
        service(2, placement="one-rack"),
        {"a": 3, "b": 6, "c": 4},
        racks=["c", "c"],
    ),
    row(
        "exclusive=workload spreads the replicas",
        service(2, exclusive="workload"),
        {"a": 4, "b": 4},
        racks=including("a", "b"),
    ),
    row(
        "and shares with others",
        service(exclusive="workload"),
        {"a": 4},
        taken("a1"),
        fits_now=True,
    ),
    row(
        "exclusive=everyone needs a rack free of GPU pods",
        service(exclusive="everyone"),
        {"a": 3, "b": 4},
        taken("a1"),
        racks=["b"],
    ),
    row(
        "other pods may stay",
        service(exclusive="everyone"),
        {"a": 3, "b": 4},
        taken("a1", gpus=0),
        racks=["a"],
    ),
    row(
        "another run's exclusion is kept",
        service(),
        {"a": 3, "b": 4},
        rival("a", 1, node="a1", exclusive=True),
        racks=["b"],
    ),
    row("a frontend needs no rack", service(frontend={}), {"a": 2}, racks=["a", None], domains=[2]),
    row(
        "a scaled frontend with no room holds nobody up",
        service(frontend={"replicas": 3, "resources": {"cpu": "40"}}),
        {"a": 2},
        racks=["a", None, None, None],
        fits_now=False,
    ),
    row(
        "unlabelled nodes are one pool",
        service(2),
        {},
        unracked("n1 n2 n3 n4"),
        racks=[None, None],
        domains=[],
        fits_now=True,
    ),
    row(
        "a busy fleet shows the racks that it would use",
        service(),
        {"a": 2},
        taken("a1"),
        racks=["a"],
        fits_now=False,
        findings=["rack-full"],
    ),
    row(
        "a job's segments are as large as racks allow",
        job(8),
        {"a": 4, "b": 4},
        pods=[4, 4],
        domains=[8],
    ),
    row(
        "without NVLink, small pods make larger segments",
        job(4, gpus=8, nvlink="none"),
        {"a": 2},
        pods=[4],
    ),
    row(
        "the node size is read from the cluster",
        service(gpus=16),
        {},
        unracked("n1 n2", gpus=8),
        pods=[2],
    ),
    row(
        "nodes= cuts a replica finer",
        service(prefill={"gpus": 4, "nodes": 2}),
        {"a": 4},
        pods=[2, 2],
    ),
)
def test_placement(workload, sizes, changes, want):
    assert planned(workload, sizes, changes, want) == want


@rows(
    row("a domain in each rack", service(3), {"a": 4, "b": 2}, nvlink="rack", domains=[2, 4]),
    row(
        "one for each multi-node replica",
        service(2, nvlink="replica", prefill={"gpus": 4}),
        {"a": 5},
        domains=[2, 2],
    ),
    row("none if told so", service(nvlink="none"), {"a": 2}, domains=[]),
    row(
        "none without the driver",
        service(),
        {"a": 2},
        NO_DRIVER,
        nvlink="none",
        notes=including("no ComputeDomain driver"),
    ),
    row("none for a single node", service(gpus=4), {"a": 2}, nvlink="none"),
    row(
        "the driver's mode",
        service(),
        {"a": 2},
        having(domain_mode="barrier"),
        domain_mode="barrier",
    ),
    row(
        "unless the workload names one",
        service(domain_mode="elastic"),
        {"a": 2},
        having(domain_mode="barrier"),
        domain_mode="elastic",
    ),
    row(
        "hidden nodes leave racks to affinity",
        service(),
        {},
        hidden("Node"),
        placer="affinity",
        racks=[None],
        notes=including("may not read nodes"),
    ),
    row(
        "so do hidden pods",
        service(),
        {"a": 2},
        hidden("Pod"),
        placer="affinity",
        notes=including("pods"),
    ),
    row(
        "and then no nodes are asked for",
        service(),
        {},
        hidden("Node"),
        AUTOSCALER,
        autoscaler="none",
    ),
    row("no autoscaler in sight", service(), {"a": 2}, autoscaler="none"),
    row(
        "with one, an empty fleet is no refusal",
        service(),
        {},
        AUTOSCALER,
        autoscaler="placeholders",
        fits_now=False,
    ),
    row(
        "ProvisioningRequests are preferred",
        service(),
        {},
        AUTOSCALER,
        having(served=[REQUESTS]),
        autoscaler="provisioning-request",
    ),
    row(
        "if they may be made",
        service(),
        {},
        AUTOSCALER,
        having(served=[REQUESTS], forbidden=[REQUESTS]),
        autoscaler="placeholders",
    ),
    row(
        "the order of things",
        service(2, volumes=[{"claim": "data", "mount": "/d", "size": "1Gi"}]),
        {"a": 4},
        order=[
            including(word)
            for word in (
                "record",
                "volume",
                "ComputeDomain",
                "base gang (decode-0)",
                "is scheduled: decode-1",
            )
        ],
    ),
    row(
        "an autoscaler that is named needs no sighting",
        service(autoscaler="placeholders"),
        {},
        autoscaler="placeholders",
    ),
)
def test_what_auto_chooses(workload, sizes, changes, want):
    assert planned(workload, sizes, changes, want) == want


@rows(
    row(
        "a replica larger than any rack",
        service(gpus=16),
        {"a": 3, "b": 3},
        code="never-fits",
        text=including("room for 3", "gpus=12"),
    ),
    row(
        "a base gang larger than the fleet",
        service(3, min_available=3),
        {"a": 2, "b": 3},
        code="never-fits",
        text=including("6 pods", "decode.min_available=2"),
    ),
    row(
        "roles that fit only one at a time",
        service(prefill={"gpus": 8}),
        {"a": 3},
        code="never-fits",
        text=including("not even one of each"),
    ),
    row(
        "one-rack with no such rack",
        service(3, placement="one-rack"),
        {"a": 4, "b": 4},
        code="never-fits",
        text=including("decode.replicas=2"),
    ),
    row(
        "a segment larger than any rack",
        job(4, segment=4),
        {"a": 2, "b": 2},
        code="never-fits",
        text=including("segment=2"),
    ),
    row(
        "a job larger than the fleet",
        job(6, segment=2),
        {"a": 2, "b": 2},
        code="never-fits",
        text=including("nodes=4"),
    ),
    row(
        "no GPU nodes",
        service(),
        {},
        unracked("n1", gpus=0),
        code="never-fits",
        text=including("autoscaler="),
    ),
    row(
        "a selector that no node meets",
        service(node_selector={"pool": "x"}),
        {"a": 2},
        code="selector-mismatch",
        text=including("pool"),
    ),
    row(
        "a taint on every node",
        service(),
        {"a": 2},
        tainted("a1 a2", "mine"),
        code="untolerated-taint",
        text=including("mine"),
    ),
    row(
        "more than the quota's limit",
        service(2),
        {"a": 4},
        quota(15),
        code="quota-exceeded",
        text=including("16", "15"),
    ),
    row(
        "a barrier that waits for what waits for it",
        service(2, release_on="ready"),
        {"a": 4},
        having(domain_mode="barrier"),
        code="wait-cycle",
        text=including("decode-1"),
    ),
    row(
        "NVLink without the driver",
        service(nvlink="rack"),
        {"a": 2},
        NO_DRIVER,
        code="unsupported-stack",
        text=including("DRA driver"),
    ),
    row(
        "an autoscaler API that is not served",
        service(autoscaler="provisioning-request"),
        {"a": 2},
        code="unsupported-stack",
        text=including("ProvisioningRequest"),
    ),
)
def test_refusals(workload, sizes, changes, want):
    with pytest.raises(Refused) as refused:
        adapter.plan(workload, cluster(sizes, changes), NOW)
    (found,) = refused.value.findings
    assert {"code": found.code, "text": f"{found.cause} {found.fix}"} == want
    assert not found.waiting_helps


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (service(gpus=6), "Ask for 4 or 8"),
        (
            {key: value for key, value in job(gpus=12, segment=2).items() if key != "nodes"},
            "3 nodes do not divide",
        ),
    ],
)
def test_sizes_that_do_not_suit_the_nodes(workload, message):
    with pytest.raises(InvalidInput, match=message):
        adapter.plan(workload, cluster({"a": 4}), NOW)


@pytest.mark.parametrize(
    ("sizes", "changes", "pin", "pinned"),
    [
        pytest.param({"a": 2}, [], True, True, id="to a real rack"),
        pytest.param({"a": 2}, [], False, False, id="not to a described one"),
        pytest.param({}, [AUTOSCALER], True, False, id="nor to one that is yet to come"),
        pytest.param({}, [hidden("Node")], True, False, id="nor to one that cannot be seen"),
    ],
)
def test_rendered_pods_are_pinned(sizes, changes, pin, pinned):
    made = adapter.render(service(), cluster(sizes, changes), pin=pin)
    (spec,) = (obj["spec"]["template"]["spec"] for obj in made if obj["kind"] == "StatefulSet")
    assert spec.get("nodeSelector", {}).get(RACK) == ("a" if pinned else None)
    assert pinned or RACK in json.dumps(spec["affinity"]["podAffinity"])
    assert not spec.get("schedulingGates")


def test_a_workload_that_fits_only_in_part_is_not_rendered():
    with pytest.raises(Refused, match="does not fit"):
        adapter.render(service(2), cluster({"a": 2}), pin=True)
