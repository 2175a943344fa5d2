"""A replica's way from waiting to released, and what holds it up at each step."""

from tests.reconcile import adapter
from tests.reconcile.builders import (
    BLIND,
    GATE,
    JOBSET,
    NOW,
    RACK,
    VOLCANO,
    ago,
    bound,
    claim,
    cordoned,
    deleting,
    edit,
    exited,
    gated,
    held,
    hidden,
    job,
    joined,
    loading,
    lost,
    old_pods,
    pending,
    quota,
    ready,
    released,
    seated,
    served,
    service,
    taken,
    waiting,
    without,
)
from tests.reconcile.cases import becomes, case, including, table

OTHERS_GATE = "example.com/gate"
DATA = [{"claim": "data", "mount": "/data"}]
NEW_DATA = [{"claim": "data", "mount": "/data", "size": "1Gi"}]


@table(
    case(
        "it takes the fullest rack that will do, and gets a domain before any pod",
        service(),
        {},
        racks={"a": 4, "b": 2, "c": 1},
        want={
            "decode-0": becomes("seated", rack="b", since=NOW),
            "actions": ["create ComputeDomain/demo-nvl12"],
            "domains": {"12": 2},
        },
    ),
    case(
        "with no room it waits and holds nothing",
        service(),
        {},
        taken("a1 a2 a3 b1 b2 b3"),
        want={"actions": [], "domains": {}},
    ),
    case(
        "the base gang is assigned whole or not at all",
        service(2, min_available=2),
        {},
        racks={"a": 3},
        want={"actions": []},
    ),
    case(
        "a scaled gang with no room does not hold up the base gang",
        service(2),
        {},
        racks={"a": 3},
        want={"decode-0": "seated"},
    ),
    case(
        "scaled gangs do not go ahead of a base gang that is pausing",
        service(2),
        {},
        gangs={"base": {"not_before": NOW + 1}},
        want={},
    ),
    case(
        "a pause ends on time",
        service(),
        {},
        gangs={"base": {"not_before": NOW}},
        want={"decode-0": "seated"},
    ),
    case(
        "after giving back it tries another rack",
        service(),
        {},
        racks={"a": 2, "b": 4},
        gangs={"base": {"avoid_rack": "a"}},
        want={"decode-0": becomes("seated", rack="b")},
    ),
    case(
        "or the same rack, if there is no other",
        service(),
        {},
        racks={"a": 2},
        gangs={"base": {"avoid_rack": "a"}},
        want={"decode-0": becomes("seated", rack="a")},
    ),
    case(
        "room that an assigned replica counts on is not given out twice",
        service(2),
        {"decode-0": seated("a")},
        without("ResourceClaimTemplate"),
        racks={"a": 3},
        want={},
    ),
    case(
        "a newcomer joins its rack's elastic domain",
        service(2),
        {"decode-0": served("a", ready("a1 a2"))},
        want={"decode-1": becomes("released", rack="a", domain=1), "domains": {"1": 2}},
    ),
    case(
        "a node that failed the job is avoided",
        job(),
        {},
        racks={"a": 2, "b": 4},
        state={"avoid_nodes": ["a1"]},
        want={"trainer-0": becomes("seated", rack="b"), "avoid_nodes": ["a1"]},
    ),
    case(
        "it stays avoided while others will come free",
        job(),
        {},
        taken("b1"),
        racks={"a": 2, "b": 2},
        state={"avoid_nodes": ["a1"]},
        want={"avoid_nodes": ["a1"]},
    ),
    case(
        "it is forgiven if the job could never run without it",
        job(),
        {},
        racks={"a": 2},
        state={"avoid_nodes": ["a1"]},
        want={"avoid_nodes": []},
    ),
    case(
        "without sight of the nodes an assignment has no rack",
        service(),
        {},
        hidden("Node", "Pod"),
        choices=BLIND,
        want={"decode-0": becomes("seated", rack=None, group=11)},
    ),
    case(
        "pods that share a node claim no domain, and note their node",
        service(gpus=2),
        {},
        racks={"a": 1},
        want={"decode-0": becomes("held", domain=None, nodes=["a1"])},
    ),
)
def test_waiting_to_assigned(case):
    assert case.after(adapter.drive) == case.want


@table(
    case(
        "a full quota is waited for",
        service(),
        {},
        quota(16, used=9),
        want={"findings": ["quota-full"], "actions": []},
    ),
    case("just enough is enough", service(), {}, quota(16, used=8), want={"decode-0": "seated"}),
    case(
        "scaled gangs get what the base gang leaves",
        service(3),
        {},
        quota(20),
        want={"decode-0": "seated", "decode-1": "seated", "findings": ["quota-full"]},
    ),
    case(
        "one-rack needs quota for every replica",
        service(2, placement="one-rack"),
        {},
        quota(16, used=1),
        want={},
    ),
    case(
        "an assigned replica has spent its share",
        service(2),
        {"decode-0": seated("a")},
        without("ResourceClaimTemplate"),
        quota(12),
        want={},
    ),
    case(
        "a replica with pods is not charged twice",
        service(2),
        {"decode-0": served("a", ready("a1 a2"))},
        quota(16, used=8),
        want={"decode-1": "released"},
    ),
    case(
        "our old pods are about to free theirs",
        service(),
        {"decode-0": waiting(attempt=1)},
        old_pods("decode-0", ready("a1 a2")),
        quota(8, used=8),
        want={"decode-0": "seated"},
    ),
    case(
        "our finished pods have none to free",
        job(),
        {"trainer-0": waiting(attempt=1)},
        old_pods("trainer-0", exited("a1 a2")),
        quota(8, used=8),
        want={},
    ),
    case(
        "a scoped quota is left to admission",
        service(),
        {},
        quota(0, scopes=["BestEffort"]),
        want={"decode-0": "seated"},
    ),
)
def test_quota(case):
    assert case.after(adapter.drive) == case.want


@table(
    case(
        "a claim is made first, and alone",
        service(volumes=NEW_DATA),
        {},
        want={"actions": ["create PersistentVolumeClaim/data"], "findings": ["volume-unbound"]},
    ),
    case(
        "one that binds immediately is waited for",
        service(volumes=NEW_DATA),
        {},
        claim("data", "Pending", "Immediate"),
        want={"actions": [], "findings": ["volume-unbound"]},
    ),
    case(
        "one with no class is waited for",
        service(volumes=DATA),
        {},
        claim("data", "Pending"),
        want={"findings": ["volume-unbound"]},
    ),
    case(
        "one that waits for its first pod is not",
        service(volumes=DATA),
        {},
        claim("data", "Pending", "WaitForFirstConsumer"),
        want={"decode-0": "seated"},
    ),
    case(
        "a bound one is not",
        service(volumes=DATA),
        {},
        claim("data", "Bound", "Immediate"),
        want={"decode-0": "seated"},
    ),
    case(
        "one that may not be read is not",
        service(volumes=DATA),
        {},
        hidden("PersistentVolumeClaim"),
        want={"decode-0": "seated"},
    ),
    case(
        "one that is being deleted cannot be mounted",
        service(volumes=DATA),
        {},
        claim("data", "Bound"),
        deleting("PersistentVolumeClaim"),
        want={"findings": ["missing-volume"]},
    ),
    case(
        "a run that has served does not get an empty claim in place of its data",
        service(volumes=NEW_DATA),
        {"decode-0": served("a", ready("a1 a2"))},
        want={"actions": []},
    ),
)
def test_volumes(case):
    assert case.after(adapter.drive) == case.want


@table(
    case(
        "pods are made once the claim template exists",
        service(),
        {"decode-0": seated("a")},
        want={
            "decode-0": becomes("held", since=NOW),
            "actions": ["create StatefulSet/demo-decode-0"],
        },
    ),
    case(
        "not before",
        service(),
        {"decode-0": seated("a")},
        without("ResourceClaimTemplate"),
        want={"actions": []},
    ),
    case(
        "nor if the template is an earlier domain's",
        service(),
        {"decode-0": seated("a")},
        edit("ComputeDomain", metadata={"uid": "new"}),
        want={},
    ),
    case(
        "nor if it is being deleted",
        service(),
        {"decode-0": seated("a")},
        deleting("ResourceClaimTemplate"),
        want={},
    ),
    case(
        "where templates are hidden, the domain's status stands for it",
        service(),
        {"decode-0": seated("a")},
        hidden("ResourceClaimTemplate"),
        joined(""),
        want={"decode-0": "held"},
    ),
    case(
        "and is waited for",
        service(),
        {"decode-0": seated("a")},
        hidden("ResourceClaimTemplate"),
        want={},
    ),
    case(
        "a pause is sat out",
        service(),
        {"decode-0": seated("a")},
        gangs={"base": {"not_before": NOW + 1}},
        want={},
    ),
    case(
        "half a base gang does not start",
        service(2, min_available=2),
        {"decode-0": seated("a")},
        racks={"a": 3},
        want={},
    ),
    case(
        "its own old pods go first, wherever they are",
        service(),
        {"decode-0": seated("a", attempt=1)},
        old_pods("decode-0", ready("b1 b2", deleted=NOW)),
        want={},
    ),
    case(
        "so do another gang's old pods in its rack",
        service(2),
        {"decode-0": seated("a")},
        old_pods("decode-1", ready("a1 a2", deleted=NOW)),
        gangs={"decode-1": {"parked": True, "not_before": NOW + 9}},
        want={},
    ),
    case(
        "but not those in another rack",
        service(2),
        {"decode-0": seated("a")},
        old_pods("decode-1", ready("b1 b2", deleted=NOW)),
        gangs={"decode-1": {"parked": True, "not_before": NOW + 9}},
        want={"decode-0": "held"},
    ),
    case(
        "unless its rack is not known",
        service(2),
        {"decode-0": seated("a")},
        old_pods("decode-1", ready("b1 b2", deleted=NOW)),
        choices=BLIND,
        gangs={"decode-1": {"parked": True, "not_before": NOW + 9}},
        want={},
    ),
    case(
        "pods stuck past terminating_grace are not waited for",
        service(),
        {"decode-0": seated("a", attempt=1)},
        old_pods("decode-0", ready("a1 a2", deleted=ago(300))),
        want={"decode-0": "held", "findings": including("stuck-terminating")},
    ),
    case(
        "but their nodes are not free",
        service(),
        {"decode-0": seated("a", attempt=1)},
        old_pods("decode-0", ready("a1 a2", deleted=ago(300))),
        racks={"a": 3},
        want={"decode-0": "waiting"},
    ),
    case(
        "pods on a lost node are not waited for",
        service(),
        {"decode-0": seated("a", attempt=1)},
        old_pods("decode-0", ready("a1", deleted=NOW)),
        lost("a1"),
        want={"decode-0": "held"},
    ),
    case(
        "a rack that has been taken sends everyone back to waiting",
        service(2),
        {"decode-0": seated("a"), "decode-1": seated("b")},
        taken("a1 a2 a3"),
        want={"decode-0": becomes("waiting", attempt=0), "decode-1": "waiting", "domains": {}},
    ),
    case(
        "scaled gangs in the base gang's rack wait gated, and others have no pods yet",
        service(3),
        {"decode-0": seated("a"), "decode-1": seated("a"), "decode-2": seated("b")},
        want={"decode-0": "held", "decode-1": "held"},
    ),
    case(
        "none waits gated under max_starting",
        service(2, max_starting=1),
        {"decode-0": seated("a"), "decode-1": seated("a")},
        want={"decode-0": "held"},
    ),
    case(
        "nor under release_on=ready",
        service(2, release_on="ready"),
        {"decode-0": seated("a"), "decode-1": seated("a")},
        want={"decode-0": "held"},
    ),
    case(
        "a queue admits whole gangs, so there is no gate",
        service(),
        {"decode-0": seated("a")},
        choices=VOLCANO,
        want={"decode-0": "released"},
    ),
    case(
        "nor is there with a runtime that cannot be gated",
        job(),
        {"trainer-0": seated("a")},
        choices=JOBSET,
        want={"trainer-0": "released"},
    ),
)
def test_assigned_to_gated(case):
    assert case.after(adapter.drive) == case.want


LIFT = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}


@table(
    case(
        "the gate is lifted from the pods, and then from their template",
        service(),
        {"decode-0": held("a")},
        want={
            "decode-0": becomes("released", since=NOW),
            "actions": [
                "lift Pod/demo-decode-0-0",
                "lift Pod/demo-decode-0-1",
                "patch StatefulSet/demo-decode-0",
            ],
        },
    ),
    case(
        "not until every pod of the gang exists",
        service(2, min_available=2),
        {"decode-0": held("a"), "decode-1": held("a", gated(1))},
        want={"actions": []},
    ),
    case(
        "a pod that is being deleted does not count",
        service(),
        {"decode-0": held("a", gated() + gated(deleted=NOW))},
        want={},
    ),
    case(
        "if the room has gone, the gang goes back with no pause",
        service(),
        {"decode-0": held("a")},
        taken("a1 a2 a3"),
        want={
            "decode-0": becomes("waiting", attempt=1),
            "gang base": {"attempt": 1, "not_before": 0},
        },
    ),
    case(
        "a cordon takes room too",
        service(),
        {"decode-0": held("a")},
        cordoned("a1 a2 a3"),
        want={"decode-0": "waiting"},
    ),
    case(
        "only our own gate is lifted",
        service(),
        {"decode-0": released("a", gated(gates=(OTHERS_GATE, GATE)) + gated(gates=(OTHERS_GATE,)))},
        want={"patches": [{"spec": LIFT | {"nodeSelector": {RACK: "a"}}}]},
    ),
    case(
        "a pod on its way out keeps its gate",
        service(),
        {"decode-0": released("a", gated(2, deleted=NOW))},
        want={"actions": []},
    ),
    case(
        "without a rack there is no pin",
        service(gpus=4),
        {"decode-0": released("a", gated())},
        hidden("Node", "Pod"),
        choices=BLIND,
        want={"patches": [{"spec": LIFT}]},
    ),
    case(
        "each pod of a job is pinned to its segment's rack",
        job(2, segment=1),
        {"trainer-0": held("a"), "trainer-1": held("b")},
        want={
            "trainer-0": "released",
            "trainer-1": "released",
            "patches": [
                {
                    "metadata": {"labels": {"rack-launcher/replica": index}},
                    "spec": LIFT | {"nodeSelector": {RACK: rack}},
                }
                for index, rack in (("0", "a"), ("1", "b"))
            ],
        },
    ),
)
def test_held_to_released(case):
    assert case.after(adapter.drive) == case.want


@table(
    case(
        "they wait while a pod of the base gang has no node",
        service(3),
        {
            "decode-0": released("a", bound("a1") + pending()),
            "decode-1": held("a"),
            "decode-2": seated("b"),
        },
        want={},
    ),
    case(
        "they follow once it is scheduled, before it is Ready",
        service(3),
        {"decode-0": released("a", bound("a1 a2")), "decode-1": held("a"), "decode-2": seated("b")},
        want={"decode-1": "released", "decode-2": "released", "gang decode-2": {"slot": True}},
    ),
    case(
        "under release_on=ready they wait longer",
        service(2, release_on="ready"),
        {"decode-0": released("a", loading("a1 a2")), "decode-1": seated("a")},
        want={},
    ),
    case(
        "until it is Ready",
        service(2, release_on="ready"),
        {"decode-0": released("a", ready("a1 a2")), "decode-1": seated("a")},
        want={"decode-1": "released"},
    ),
    case(
        "one whose room has gone waits again, alone",
        service(3),
        {"decode-0": served("a", ready("a1 a2")), "decode-1": seated("b"), "decode-2": seated("b")},
        taken("b1"),
        want={"decode-1": "released", "decode-2": "waiting"},
    ),
    case(
        "room is kept for those released before",
        service(3),
        {
            "decode-0": served("a", ready("a1 a2")),
            "decode-1": released("b", pending(2)),
            "decode-2": seated("b"),
        },
        taken("b1"),
        want={"decode-2": "waiting"},
    ),
    case(
        "one waits for its own rack's domain",
        service(2),
        {"decode-0": served("a", ready("a1 a2")), "decode-1": seated("b")},
        without("ResourceClaimTemplate", "demo-nvl2"),
        want={},
    ),
    case(
        "without sight of the nodes they are released on trust",
        service(2),
        {"decode-0": served("a", ready("a1 a2")), "decode-1": seated("b")},
        hidden("Node", "Pod"),
        choices=BLIND,
        want={"decode-1": "released"},
    ),
)
def test_scaled_gangs_follow_the_base_gang(case):
    assert case.after(adapter.drive) == case.want


@table(
    case(
        "when every pod is Ready",
        service(),
        {"decode-0": released("a", ready("a1 a2"))},
        want={"decode-0": {"served": NOW}, "gang base": {"served": True}},
    ),
    case(
        "not while one is loading",
        service(),
        {"decode-0": released("a", ready("a1") + loading("a2"))},
        want={"decode-0": {"served": 0}, "gang base": {"served": False}},
    ),
    case(
        "not across two racks",
        service(),
        {"decode-0": released("a", ready("a1 b1"))},
        want={"gang base": {"served": False}},
    ),
    case(
        "not before its nodes have joined the domain",
        service(),
        {"decode-0": released("a", ready("a1 a2"))},
        joined("a1", not_ready="a2"),
        want={"gang base": {"served": False}},
    ),
    case(
        "not while another replica of the gang is loading",
        service(2, min_available=2),
        {"decode-0": released("a", ready("a1 a2")), "decode-1": released("a", loading("a3 a4"))},
        want={"decode-0": {"served": NOW}, "gang base": {"served": False}},
    ),
    case(
        "the time is noted once",
        service(),
        {"decode-0": served("a", ready("a1 a2"))},
        want={"decode-0": {"served": ago(900)}},
    ),
    case(
        "if it was Ready when its node was lost",
        service(),
        {"decode-0": released("a", ready("a1 a2"))},
        lost("a1"),
        want={"gang base": {"served": True}},
    ),
    case(
        "if it came up and was damaged while nobody drove it",
        service(2, min_available=2),
        {
            "decode-0": released("a", ready("a1 a2"), since=ago(500)),
            "decode-1": released("a", loading("a3 a4", crashed=ago(100)), since=ago(500)),
        },
        want={"gang base": {"served": True}},
    ),
    case(
        "not if the other replica is merely slow",
        service(2, min_available=2),
        {
            "decode-0": released("a", ready("a1 a2"), since=ago(500)),
            "decode-1": released("a", loading("a3 a4"), since=ago(500)),
        },
        want={"gang base": {"served": False}},
    ),
    case(
        "nor if the first has only just come up",
        service(2, min_available=2),
        {
            "decode-0": released("a", ready("a1 a2"), since=ago(50)),
            "decode-1": released("a", loading("a3 a4", crashed=ago(10)), since=ago(50)),
        },
        want={"gang base": {"served": False}},
    ),
    case(
        "not across two racks, even with no domain",
        service(),
        {"decode-0": released("a", ready("a1 b1"))},
        choices={"nvlink": "none"},
        want={"gang base": {"served": False}},
    ),
)
def test_a_gang_has_served(case):
    assert case.after(adapter.observe) == case.want
