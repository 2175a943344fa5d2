"""Scaled gangs start in batches, fail, are parked and are tried again."""

from tests.reconcile import adapter
from tests.reconcile.builders import (
    NOW,
    ago,
    finding,
    loading,
    lost,
    old_pods,
    ready,
    released,
    seated,
    served,
    service,
    stored_finding,
)
from tests.reconcile.cases import becomes, case, including, pause_of, table

UP = {"decode-0": served("a", ready("a1 a2"))}
LOADING = released("a", loading("a3 a4"))
CRASH = [finding("crash-loop", "decode-1-0")]
PARKED = {"parked": True, "failures": 4, "not_before": NOW + 1, "why": stored_finding("crash-loop")}
DUE = PARKED | {"not_before": NOW}


@table(
    case(
        "at most max_starting start",
        service(4, max_starting=2),
        UP | {"decode-1": seated("a"), "decode-2": seated("b"), "decode-3": seated("b")},
        want={"decode-1": "released", "decode-2": "released", "gang decode-3": {"slot": False}},
    ),
    case(
        "one that is loading keeps its slot",
        service(3, max_starting=1),
        UP | {"decode-1": LOADING, "decode-2": seated("b")},
        want={},
    ),
    case(
        "one that is Ready hands it on",
        service(3, max_starting=1),
        UP | {"decode-1": released("a", ready("a3 a4")), "decode-2": seated("b")},
        want={"gang decode-1": {"slot": False, "served": True}, "decode-2": "released"},
    ),
    case(
        "so does one that has no room",
        service(3, max_starting=1),
        UP | {"decode-2": seated("a")},
        racks={"a": 4},
        gangs={"decode-1": {"slot": True}},
        want={"gang decode-1": {"slot": False}, "decode-2": "released"},
    ),
    case(
        "one that has served needs no slot to come back",
        service(3, max_starting=1),
        UP | {"decode-1": LOADING, "decode-2": seated("b", attempt=1)},
        gangs={"decode-2": {"served": True}},
        want={"decode-2": "released", "gang decode-2": {"slot": False}},
    ),
    case(
        "one that fails keeps its slot and its rack, and pauses",
        service(3, max_starting=1),
        UP | {"decode-1": LOADING, "decode-2": seated("b")},
        findings=CRASH,
        want={
            "decode-1": becomes("seated", attempt=1, rack="a"),
            "gang decode-1": {
                "slot": True,
                "failures": 1,
                "not_before": pause_of(10),
                "why": "crash-loop",
            },
        },
    ),
    case(
        "it has `retries` more tries",
        service(2, retries=2),
        UP | {"decode-1": LOADING},
        findings=CRASH,
        gangs={"decode-1": {"failures": 1}},
        want={"decode-1": "seated", "gang decode-1": {"giving_up": False}},
    ),
    case(
        "then gives up, and keeps its slot while its pods run",
        service(3, retries=2, max_starting=1),
        UP | {"decode-1": LOADING, "decode-2": seated("b")},
        findings=CRASH,
        gangs={"decode-1": {"failures": 2}},
        want={
            "decode-1": "waiting",
            "gang decode-1": {"giving_up": True, "slot": True, "parked": False},
        },
    ),
    case(
        "it is parked once they have gone",
        service(3, max_starting=1),
        UP | {"decode-2": seated("b")},
        gangs={"decode-1": {"giving_up": True, "slot": True}},
        want={
            "gang decode-1": {"parked": True, "slot": False, "not_before": NOW + 600},
            "decode-2": "released",
        },
    ),
    case(
        "or have been stuck for terminating_grace",
        service(2),
        UP,
        old_pods("decode-1", loading("a3", deleted=ago(300))),
        lost("a3"),
        gangs={"decode-1": {"giving_up": True, "slot": True}},
        want={"gang decode-1": {"parked": True}},
    ),
    case(
        "and no sooner",
        service(2),
        UP,
        old_pods("decode-1", loading("a3", deleted=ago(299))),
        lost("a3"),
        gangs={"decode-1": {"giving_up": True, "slot": True}},
        want={"gang decode-1": {"parked": False}},
    ),
    case(
        "at max_failures no new gang starts",
        service(3, max_failures=1),
        UP,
        gangs={"decode-1": PARKED},
        want={"findings": ["parked", "rollout-stopped"], "phase": "Degraded", "settled": True},
    ),
    case(
        "below it they do",
        service(3, max_failures=2),
        UP,
        gangs={"decode-1": PARKED},
        want={"decode-2": "released"},
    ),
    case(
        "a parked gang sits out park_pause",
        service(2),
        UP,
        gangs={"decode-1": PARKED},
        want={"findings": ["parked"], "causes": including("4 failures", "Cause of crash-loop.")},
    ),
    case(
        "then starts with a clean slate",
        service(2),
        UP,
        gangs={"decode-1": DUE},
        want={
            "decode-1": "released",
            "gang decode-1": {"parked": False, "failures": 0, "probation": True},
        },
    ),
    case(
        "but not while another is starting",
        service(3),
        UP | {"decode-2": LOADING},
        gangs={"decode-1": DUE},
        want={"gang decode-1": {"parked": True}},
    ),
    case(
        "the first goes alone",
        service(3),
        UP,
        racks={"a": 6},
        gangs={"decode-1": DUE, "decode-2": DUE},
        want={"decode-1": "released", "decode-2": "seated"},
    ),
    case(
        "once it is Ready the rest go together",
        service(4),
        UP
        | {
            "decode-1": released("a", ready("a3 a4")),
            "decode-2": seated("b"),
            "decode-3": seated("b"),
        },
        gangs={f"decode-{n}": {"probation": True} for n in (1, 2, 3)},
        want={"decode-2": "released", "decode-3": "released"},
    ),
)
def test_batches(case):
    assert case.after(adapter.drive) == case.want
