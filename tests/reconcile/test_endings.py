"""How a job ends or starts again, and what deadlines and timeouts do."""

from launcher import Finding
from tests.reconcile import adapter
from tests.reconcile.builders import (
    JOBSET,
    NOW,
    VOLCANO,
    ago,
    bound,
    cluster,
    edit,
    event,
    exited,
    extra,
    finding,
    held,
    job,
    loading,
    lost,
    pending,
    ready,
    record,
    released,
    says,
    served,
    service,
    without,
)
from tests.reconcile.cases import becomes, case, including, table

RUNNING = {"trainer-0": served("a", ready("a1 a2"))}
EVICTED = {
    "trainer-0": served("a", exited("a1", exit_code=143, disrupted_by="EvictionByEvictionAPI"))
}
CRASHED = {
    "trainer-0": served(
        "a",
        exited("a1", exit_code=137, changed=ago(5))
        + exited("a2", exit_code=3, changed=ago(9), log="boom"),
    )
}
GONE = {"trainer-0": served("a", [])}
FAILED = says("Job", "Failed", "BackoffLimitExceeded")
AGAIN = {"attempt": 1, "served": 0}


@table(
    case("it runs", job(), RUNNING, want={"phase": "Running", "actions": []}),
    case(
        "it still runs while its ranks finish",
        job(),
        {"trainer-0": served("a", exited("a1") + loading("a2"))},
        want={"phase": "Running"},
    ),
    case(
        "it succeeds: the Job and its pods stay, the rest goes",
        job(),
        {"trainer-0": served("a", exited("a1 a2"))},
        says("Job", "Complete"),
        want={
            "outcome": "Succeeded",
            "states": ["succeeded"],
            "actions": including("delete ComputeDomain/demo-nvl1", "delete Service/demo-peers"),
            "pending": ["ComputeDomain/demo-nvl1", "Service/demo-peers"],
        },
    ),
    case(
        "not while a pod runs",
        job(),
        {"trainer-0": served("a", exited("a1") + ready("a2"))},
        says("Job", "Complete"),
        want={},
    ),
    case(
        "an earlier attempt's Job says nothing about this one",
        job(),
        {"trainer-0": served("a", ready("a1 a2"), attempt=1)},
        extra(
            "batch/v1",
            "Job",
            "old",
            labels={"gang": "base", "attempt": "0"},
            status={"conditions": [{"type": "Failed", "status": "True"}]},
        ),
        want={"actions": ["delete Job/old"]},
    ),
    case(
        "its own error ends it, whatever `restarts` says",
        job(restarts=3),
        CRASHED,
        FAILED,
        want={
            "outcome": "Failed",
            "recorded": ["job-failed"],
            "recorded cause": including("trainer-0-1", "exit code 3"),
            "states": ["failed"],
            "worth resubmitting": False,
        },
    ),
    case(
        "the Job's intent to fail is enough",
        job(),
        CRASHED,
        says("Job", "FailureTarget"),
        want={"outcome": "Failed", "recorded": ["job-failed"]},
    ),
    case(
        "in a tie, a pod that was killed is the bystander",
        job(),
        {"trainer-0": served("a", exited("a1", exit_code=137) + exited("a2", exit_code=1))},
        FAILED,
        want={"outcome": "Failed", "recorded cause": including("trainer-0-1")},
    ),
    case(
        "running out of memory is named",
        job(),
        {"trainer-0": served("a", exited("a1", exit_code=137, reason="OOMKilled"))},
        FAILED,
        want={"outcome": "Failed", "recorded cause": including("out of memory")},
    ),
    case(
        "its time limit ends it",
        job(restarts=3, time_limit=60),
        CRASHED,
        says("Job", "Failed", "DeadlineExceeded"),
        want={"outcome": "Failed", "recorded": ["time-limit"]},
    ),
    case(
        "so does someone deleting its Job",
        job(restarts=3),
        GONE,
        without("Job"),
        want={"outcome": "Failed", "recorded": ["job-interrupted"]},
    ),
    case(
        "a Job that has not been made yet is made",
        job(),
        {"trainer-0": held("a", [])},
        without("Job"),
        want={"actions": ["create Job/demo"]},
    ),
    case(
        "a lost node ends it",
        job(),
        RUNNING,
        lost("a1"),
        want={"outcome": "Failed", "recorded": ["node-lost"], "worth resubmitting": False},
    ),
    case(
        "or costs a restart, away from that node",
        job(restarts=1),
        RUNNING,
        lost("a1"),
        want={
            "trainer-0": AGAIN,
            "restarts": 1,
            "avoid_nodes": ["a1"],
            "has_run": True,
            "gang base": {"served": False, "why": "node-lost"},
        },
    ),
    case(
        "every segment restarts",
        job(4, segment=2, restarts=1),
        RUNNING | {"trainer-1": served("b", ready("b1 b2"))},
        lost("a1"),
        want={"trainer-0": AGAIN, "trainer-1": AGAIN},
    ),
    case(
        "restarts run out",
        job(restarts=1),
        RUNNING,
        lost("a1"),
        state={"restarts": 1},
        want={"outcome": "Failed"},
    ),
    case(
        "a node lost during startup costs none",
        job(4, segment=2),
        {
            "trainer-0": released("a", loading("a1 a2")),
            "trainer-1": released("b", loading("b1 b2")),
        },
        lost("a1"),
        FAILED,
        want={"trainer-0": AGAIN, "trainer-1": AGAIN, "restarts": 0},
    ),
    case(
        "an eviction is not the job's own error",
        job(),
        EVICTED,
        FAILED,
        want={"outcome": "Failed", "recorded": ["job-interrupted"]},
    ),
    case(
        "and costs a restart",
        job(restarts=1),
        EVICTED,
        FAILED,
        want={"trainer-0": AGAIN, "restarts": 1, "avoid_nodes": []},
    ),
    case(
        "so does a deleted pod",
        job(restarts=1),
        {"trainer-0": served("a", exited("a1", exit_code=143, deleted=NOW))},
        FAILED,
        want={"trainer-0": AGAIN, "restarts": 1},
    ),
    case(
        "a queue's eviction is free",
        job(),
        EVICTED,
        FAILED,
        choices=VOLCANO,
        want={"trainer-0": AGAIN, "restarts": 0},
    ),
    case(
        "even if only an event is left to show it",
        job(),
        GONE,
        FAILED,
        event("PodGroup", "Evict"),
        choices=VOLCANO,
        want={"trainer-0": AGAIN, "restarts": 0},
    ),
    case(
        "an operator's restarts count too",
        job(restarts=2),
        RUNNING,
        lost("a1"),
        edit("JobSet", status={"restarts": 2}),
        choices=JOBSET,
        want={"outcome": "Failed"},
    ),
    case(
        "an operator's restart that finds no room is placed again",
        job(restarts=2),
        {"trainer-0": served("a", bound("a1") + pending())},
        edit("JobSet", status={"restarts": 1}),
        choices=JOBSET,
        want={"trainer-0": AGAIN, "restarts": 1},
    ),
    case(
        "one that finds room is left alone",
        job(restarts=2),
        {"trainer-0": served("a", loading("a1 a2"))},
        edit("JobSet", status={"restarts": 1}),
        choices=JOBSET,
        want={"restarts": 0},
    ),
    case(
        "an ending is final",
        job(restarts=1),
        RUNNING,
        lost("a1"),
        state={"outcome": "Stopped"},
        want={"restarts": 0},
    ),
)
def test_a_job(case):
    assert case.after(adapter.drive) == case.want


def test_a_failed_jobs_log_is_shown_and_never_stored():
    stored = record(job(), CRASHED)
    result = adapter.drive(stored, cluster({"a": 2}, [FAILED], stored, CRASHED), NOW)
    assert result.status().findings[0].log == ("boom",)
    assert "boom" not in str(result.record)


LOADING = {"decode-0": released("a", loading("a1 a2"))}


@table(
    case("it is not yet due", service(start_deadline=2001), LOADING, want={}),
    case(
        "it ends a run that has never run",
        service(start_deadline=2000),
        LOADING,
        want={
            "outcome": "Failed",
            "recorded": ["start-deadline"],
            "recorded cause": including("starting"),
            "worth resubmitting": True,
            "actions": including("delete StatefulSet/demo-decode-0"),
        },
    ),
    case(
        "it names what was being waited for, and assigns nothing",
        service(start_deadline=9),
        {},
        findings=[finding("rack-full", waiting_helps=True)],
        want={
            "outcome": "Failed",
            "recorded": ["start-deadline", "rack-full"],
            "recorded cause": including("Cause of rack-full."),
        },
    ),
    case(
        "it counts from this revision's start",
        service(start_deadline=9),
        LOADING,
        state={"started": ago(8)},
        want={},
    ),
    case(
        "it spares a run that is Ready at last",
        service(start_deadline=9),
        {"decode-0": released("a", ready("a1 a2"))},
        want={},
    ),
    case(
        "and a job that ran before it was requeued",
        job(start_deadline=9),
        {},
        racks={},
        state={"has_run": True},
        want={},
    ),
    case(
        "and one that has been restarted",
        job(start_deadline=9),
        {},
        racks={},
        state={"restarts": 1},
        want={},
    ),
)
def test_start_deadline(case):
    assert case.after(adapter.drive) == case.want


HALF = bound("a1") + pending()
GAVE_BACK = becomes("waiting", attempt=1)
ASKING = {
    "route": "placeholders",
    "attempt": 7,
    "needed": {"decode": 2},
    "pods": {"decode": 2},
    "asked": ago(5),
    "deadline": NOW + 1195,
}


@table(
    case("what is starting is left", service(), LOADING, want={"actions": []}),
    case(
        "a partly placed gang is given back",
        service(2),
        {"decode-0": released("a", HALF), "decode-1": held("a")},
        want={"decode-0": GAVE_BACK, "decode-1": GAVE_BACK},
    ),
    case(
        "a scaled gang that cannot start goes alone",
        service(2),
        {"decode-0": served("b", ready("b1 b2")), "decode-1": released("a", HALF)},
        want={"decode-1": GAVE_BACK},
    ),
    case(
        "a replica that has served is left, even with a pod unplaced",
        service(),
        {"decode-0": served("a", HALF)},
        want={},
    ),
    case(
        "its unplaced successor is not",
        service(2, min_available=2),
        {"decode-0": served("b", ready("b1 b2")), "decode-1": released("a", HALF)},
        gangs={"base": {"served": True}},
        want={"decode-1": GAVE_BACK},
    ),
    case(
        "nothing new is started, and the reason is kept",
        service(),
        {},
        findings=[Finding("rack-full", "Full.", "Wait.", True, log=("secret",))],
        want={"recorded": ["rack-full"], "actions": []},
    ),
    case(
        "a request for nodes is withdrawn",
        service(),
        {},
        choices={"autoscaler": "placeholders"},
        state={"capacity": ASKING},
        want={"capacity": None, "actions": ["delete Job/demo-ask7-decode"]},
    ),
    case(
        "a run that has ended is left as it ended",
        service(),
        {"decode-0": released("a", HALF)},
        state={"outcome": "Stopped"},
        findings=[finding("rack-full")],
        want={"recorded": []},
    ),
)
def test_a_caller_stops_waiting(case):
    assert case.after(adapter.withdraw) == case.want
