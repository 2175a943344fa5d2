"""What is made of the scheduler's message when the nodes cannot be read."""

from launcher.diagnose.failed_scheduling import shortage


def verdict(reason):
    message = f"0/4 nodes are available: 4 node(s) had {reason}. preemption: not helpful."
    return shortage("The pod", message, one_rack=False, may_change=False)


def test_a_taint_with_no_name_may_be_passing_or_lasting():
    finding = verdict("untolerated taint(s)")
    assert (finding.code, finding.waiting_helps) == ("untolerated-taint", True)
    assert "starting" in finding.fix and "add a toleration" in finding.fix


def test_a_lasting_taint_that_is_named_has_one_cause():
    finding = verdict("untolerated taint {team: a}")
    assert (finding.code, finding.waiting_helps) == ("untolerated-taint", False)
    assert "starting" not in finding.fix and "add a toleration" in finding.fix
