"""A slot is freed exactly once."""

import random
from dataclasses import replace

from launcher import Disaggregated, Finding, Role
from launcher.plan.choices import Choices
from launcher.plan.revision import compile_workload
from launcher.reconcile import batches
from launcher.reconcile.changes import next_revision
from launcher.state.run import Assignment, RunState

WHY = Finding("crash-loop", "It crashes.", "Fix it.", False)
LATER = 10_000.0


class Rollout:
    """Scaled gangs 1..count, stepped as the driver steps them."""

    def __init__(self, count=4, **limits):
        workload = Disaggregated(
            name="s", image="i", decode=Role(replicas=count + 1, gpus=4), **limits
        )
        self.launch = RunState("default", "s", compile_workload(workload, Choices(nvlink="none")))
        self.launch.sync_replicas()
        self.launch.put(replace(self.launch.gangs["base"], served=True))
        self.lingering, self.now = set(), 0.0
        self.step()

    def step(self):
        launch = self.launch
        batches.park(launch, self.lingering.__contains__, self.now)
        batches.expire(launch, self.now)
        eligible = batches.contenders(launch, self.now)
        launch.put(
            *(
                replace(replica, stage="assigned", assignment=Assignment())
                for replica in launch.replicas.values()
                if replica.gang in eligible and not replica.assignment
            )
        )
        batches.hand_out(launch, self.now)

    def fail(self, number, *, lingers=False):
        name = f"decode-{number}"
        if lingers:
            self.lingering.add(name)
        batches.fail(self.launch, name, self.launch.members()[name], WHY, self.now)
        self.step()

    def succeed(self, number):
        batches.succeed(self.launch, self.launch.gangs[f"decode-{number}"])
        self.step()

    def having(self, flag):
        return [int(g.name[7:]) for g in list(self.launch.gangs.values())[1:] if getattr(g, flag)]


def test_a_gang_that_is_being_retried_keeps_its_slot():
    rollout = Rollout(max_starting=2, retries=1)
    rollout.fail(1)
    assert (rollout.having("slot"), rollout.having("parked")) == ([1, 2], [])


def test_a_gang_that_has_given_up_frees_its_slot_and_is_parked():
    rollout = Rollout(max_starting=2, retries=0)
    rollout.fail(1)
    assert (rollout.having("slot"), rollout.having("parked")) == ([2, 3], [1])


def test_a_gang_that_has_given_up_keeps_its_slot_while_its_pods_run():
    rollout = Rollout(max_starting=2, retries=0)
    rollout.fail(1, lingers=True)
    assert (rollout.having("slot"), rollout.having("parked")) == ([1, 2], [])
    rollout.lingering.clear()
    rollout.step()
    assert (rollout.having("slot"), rollout.having("parked")) == ([2, 3], [1])


def test_running_the_loop_again_changes_nothing_for_a_parked_gang():
    rollout = Rollout(max_starting=2, retries=0)
    rollout.fail(1)
    before = rollout.launch.copy()
    rollout.step()
    assert rollout.launch == before


def test_parked_gangs_count_toward_max_failures():
    rollout = Rollout(max_starting=1, max_failures=2, retries=0)
    rollout.fail(1)
    assert rollout.having("slot") == [2]
    rollout.fail(2)
    rollout.now = LATER
    rollout.step()
    assert (rollout.having("slot"), rollout.having("parked")) == ([], [1, 2])


def test_the_next_batch_forms_when_a_whole_batch_is_parked():
    rollout = Rollout(max_starting=2, retries=0)
    rollout.fail(1)
    rollout.fail(2)
    assert rollout.having("slot") == [3, 4]


def test_parked_gangs_are_retried_last_and_one_at_a_time_at_first():
    rollout = Rollout(max_starting=4, retries=0)
    for number in (1, 2, 3):
        rollout.fail(number)
    rollout.now = LATER
    rollout.step()
    assert rollout.having("slot") == [4]
    rollout.succeed(4)
    assert rollout.having("slot") == [1]
    rollout.succeed(1)
    assert rollout.having("slot") == [2, 3]


def test_a_user_can_retry_before_the_pause_ends():
    rollout = Rollout(count=2, retries=0)
    rollout.fail(1)
    rollout.fail(2)
    assert rollout.having("slot") == []
    batches.unpark(rollout.launch, ["decode-1", "decode-2"])
    rollout.step()
    assert rollout.having("slot") == [1]


def test_a_gang_that_gave_up_under_an_older_spec_is_not_parked_under_the_new():
    rollout = Rollout(retries=0)
    rollout.fail(1)
    new = next_revision(rollout.launch, Rollout(retries=1).launch)
    assert not any(gang.parked or gang.failures for gang in new.gangs.values())


def test_no_sequence_of_events_loses_a_slot_or_frees_one_twice():
    for seed in range(60):
        rng = random.Random(seed)
        most, count = rng.randint(1, 4), rng.randint(1, 9)
        rollout = Rollout(count, max_starting=most, retries=rng.randint(0, 2))
        for _ in range(60):
            starting = [n for n in rollout.having("slot") if n not in rollout.having("giving_up")]
            event = rng.choice(["fail", "fail", "succeed", "time", "drain", "retry"])
            if event == "fail" and starting:
                rollout.fail(rng.choice(starting), lingers=rng.random() < 0.3)
            elif event == "succeed" and starting:
                rollout.succeed(rng.choice(starting))
            elif event == "time":
                rollout.now += rng.choice([1, 700])
            elif event == "drain":
                rollout.lingering.clear()
            elif event == "retry":
                batches.unpark(rollout.launch, [f"decode-{n}" for n in rollout.having("parked")])
            rollout.step()

            held, done = (
                set(rollout.having("slot")),
                {*rollout.having("served"), *rollout.having("parked")},
            )
            queued = set(range(1, count + 1)) - held - done
            assert len(held) <= most, seed
            assert not held & done, seed
            if queued - set(rollout.having("probation")) and not held & set(
                rollout.having("probation")
            ):
                assert len(held) == most, seed
            assert held or not queued, seed
