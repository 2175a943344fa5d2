"""The loop: look, decide, write the record, act, and wait for something to change."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from launcher.driver.executor import Executor
from launcher.driver.lease import Lease
from launcher.driver.record import Record
from launcher.driver.store import RunStore
from launcher.errors import Refused
from launcher.findings import Finding
from launcher.kube.kinds import Obj
from launcher.kube.snapshot import Snapshot
from launcher.reconcile.context import Context
from launcher.reconcile.converge import Renders, Writes, converge
from launcher.reconcile.decide import decide, observe
from launcher.reconcile.explain import explain
from launcher.reconcile.phases import phase_of
from launcher.reconcile.report import changes, status_of
from launcher.reconcile.resets import end
from launcher.reconcile.unattended import describe
from launcher.state.run import BASE, RunState
from launcher.status import Event, Status

Decider = Callable[[RunState, Snapshot, Sequence[Finding], float], Context]
OnEvent = Callable[[Event], object]

_IDLE_SECONDS = (0.2, 1.0)
_PODLESS_IDLE_SECONDS = (0.2, 5.0)
"""With no pod of its own to watch, a run can look less often at a fleet that is costly to read."""
_LONGEST_BREATH = 0.8
_DRIVER_LOOK_SECONDS = 5.0


@dataclass(frozen=True)
class Step:
    ctx: Context
    clean: bool
    """The cluster matches the launch, with nothing being written or still on its way out."""
    writing: bool = False
    remains: Sequence[Obj] = ()


class Pace:
    """Lets some work take at most a small share of the time, yet run at least every second."""

    def __init__(self, share: float) -> None:
        self._share, self._next, self._started = share, 0.0, 0.0

    def due(self) -> bool:
        self._started = time.thread_time()
        return time.monotonic() >= self._next

    def done(self) -> None:
        cost = time.thread_time() - self._started
        self._next = time.monotonic() + min(cost / self._share, 1.0)


class Progress:
    """Turns statuses into events, leaving out those that tell nothing new."""

    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self._last: Status | None = None

    def show(self, status: Status) -> None:
        last, self._last = self._last, status
        if last is None or replace(last, time=status.time) != status:
            self._on_event(Event(changes(last, status), status))


class Loop:
    """Drives a run, or follows it while another process does."""

    def __init__(self, store: RunStore, on_event: OnEvent) -> None:
        self.findings: Sequence[Finding] = ()
        self._store, self._progress = store, Progress(on_event)
        record = store.record()
        self._lease = Lease(store.api, record)
        self._executor = Executor(store.api, record.state.key, store.cache.changed)
        self._renders = Renders()
        self._reporting = Pace(0.05)
        self._outage: float | None = None

    def steps(self, decider: Decider = decide, *, leased: bool = True) -> Iterator[Step]:
        """One for each turn, without end. Ending a run needs no lease: the record fences it."""
        while True:
            self._store.cache.changed.clear()
            self._store.allow_a_step()
            started = time.thread_time()
            try:
                step = self._step(decider, leased)
                if step.clean and (step.ctx.state.outcome or decider is not decide):
                    # Whatever has been missed would hold its nodes for good.
                    self._store.refresh(step.ctx.snapshot)
                    step = self._step(decider, leased)
            except Refused as refusal:
                self._abandon(refusal)
                continue
            if self._reporting.due():
                self._progress.show(self.status(step.ctx))
                self._reporting.done()
            cost = time.thread_time() - started
            yield step
            self._outage = _check_connection(self._store, self._outage)
            _rest(self._store, step.ctx, cost)

    def status(self, ctx: Context) -> Status:
        # The record keeps no logs, but this process saw them before the pods went.
        logs = {finding.code: finding.log for finding in self.findings}
        found = (*self._executor.refusals, *explain(ctx))
        self.findings = [replace(f, log=f.log or logs.get(f.code, ())) for f in found]
        return status_of(ctx, self.findings, self._lease.holder)

    def finish(self, ctx: Context) -> Status:
        status = replace(self.status(ctx), driver=None)
        self._progress.show(status)
        return status

    @property
    def is_following(self) -> bool:
        return self._lease.holder not in (None, self._lease.identity)

    def close(self) -> None:
        self._executor.close()
        self._lease.let_go()

    def _step(self, decider: Decider, leased: bool) -> Step:
        store = self._store
        record = store.record()
        ctx, writes = self._decide(record, decider)
        idle = ctx.state == record.state and not writes.actions
        # Attaching to a run that needs nothing writes nothing, not even a lease.
        settled = (
            idle and self._lease.holder is None and phase_of(ctx) not in ("Waiting", "Starting")
        )
        if leased and not (settled or record.state.outcome or self._lease.hold()):
            ctx = observe(record.state, ctx.snapshot, self.findings, ctx.now)
            return Step(ctx, idle and not writes.remains)
        if _takes_pods_away(record.state, ctx.state):
            store.refresh(ctx.snapshot)
            snapshot = store.snapshot(record.state)
            self.findings = explain(observe(record.state, snapshot, (), ctx.now))
            ctx, writes = self._decide(record, decider)
        new = self._executor.new(writes.actions)
        changed = ctx.state != record.state
        if changed or any(action.verb == "delete" for action in new.values()):
            store.cache.changed.set()
            if not store.write(record, ctx.state):
                return Step(store.look(), False)
        self._executor.send(new)
        writing = bool(changed or writes.actions or self._executor.busy)
        return Step(ctx, not (writing or writes.remains), writing, writes.remains)

    def _decide(self, record: Record, decider: Decider) -> tuple[Context, Writes]:
        store = self._store
        ctx = decider(record.state, store.snapshot(record.state), self.findings, store.api.now())
        return ctx, converge(ctx, store.managed, record.reference, self._renders)

    def _abandon(self, refusal: Refused) -> None:
        """The cluster will not take one of our objects. A run that serves is left as it is."""
        state = self._store.record().state
        if state.gangs[BASE].served or state.outcome or not refusal.findings:
            raise refusal

        def fail(state: RunState) -> RunState:
            if not state.outcome:
                end(state, "Failed", *refusal.findings)
            return state

        self._store.update(fail)


def follow(store: RunStore) -> Iterator[tuple[Context, Status]]:
    """The run's status each time it may have changed, without end and without a write."""
    driver, looked, outage = None, -_DRIVER_LOOK_SECONDS, None
    while True:
        store.cache.changed.clear()
        store.allow_a_step()
        started = time.thread_time()
        if time.monotonic() >= looked + _DRIVER_LOOK_SECONDS:
            driver, looked = store.driver(), time.monotonic()
        ctx = store.look()
        if ctx.state.outcome == "Failed" and not store.record().state.outcome:
            store.refresh(ctx.snapshot)
            ctx = store.look()
        status = describe(ctx, driver)
        cost = time.thread_time() - started
        yield replace(ctx, findings=status.findings), status
        outage = _check_connection(store, outage)
        _rest(store, ctx, cost)


def _takes_pods_away(before: RunState, after: RunState) -> bool:
    if after.outcome != before.outcome:
        return after.outcome == "Failed"
    return any(
        replica.has_pods and replica.attempt != after.replicas[name].attempt
        for name, replica in before.replicas.items()
    )


def _check_connection(store: RunStore, since: float | None) -> float | None:
    """Since when the watches have been failing, if they are. Raises once that is too long."""
    error = store.cache.error
    if error and since and time.monotonic() > since + 4 * store.api.patience:
        raise error
    return (since or time.monotonic()) if error else None


def _rest(store: RunStore, ctx: Context, cost: float) -> None:
    """Wait for a change. Costly turns are spaced out, so a burst of events makes one decision."""
    shortest, longest = _IDLE_SECONDS if ctx.snapshot.pods else _PODLESS_IDLE_SECONDS
    breath = min(cost * cost * 250, _LONGEST_BREATH)  # 25 ms after a turn of 10, 400 after 40
    time.sleep(breath)
    left = max(store.deadline - time.monotonic(), shortest)
    store.cache.changed.wait(min(max(cost * 50, shortest), longest, left) - breath)
