"""Stopping and deleting a run: pods, then domains, then the record."""

from __future__ import annotations

import time
from functools import partial

from launcher.cluster.api import Api
from launcher.cluster.detect import if_allowed
from launcher.driver.claims import delete_unkept
from launcher.driver.goals import clear
from launcher.driver.loop import OnEvent
from launcher.driver.store import Session
from launcher.errors import RunNotFound, WaitTimeout
from launcher.integrations import ROUTES, RUNTIMES, SCHEDULERS
from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import is_controlled, is_deleting, parse_time, ref_of
from launcher.plan.choices import Choices
from launcher.reconcile.decide import observe
from launcher.reconcile.resets import end
from launcher.render import names
from launcher.render.engines import DISCOVERY_KINDS
from launcher.spec.workloads import Timing
from launcher.state.run import Launch, Outcome
from launcher.status import Status
from launcher.words import some


def stop(session: Session, on_event: OnEvent, outcome: Outcome = "Stopped") -> Status:
    def ended(launch: Launch) -> Launch:
        # It may have finished with nobody there to note it.
        launch = observe(launch, session.snapshot(launch), (), session.api.now()).launch
        if outcome == "Deleting" or not launch.outcome:
            end(launch, outcome)
        return launch

    session.update(ended)
    return clear(session, on_event)


def remove(session: Session, on_event: OnEvent) -> None:
    api = session.api
    try:
        while stop(session, on_event, "Deleting").activity != "deleting":
            pass  # someone restarted it meanwhile
        record = session.record()
    except RunNotFound:
        # Someone else finished the job, or took the record away and left the rest.
        if session.load() is None:
            sweep(session, None)
        return
    delete_unkept(api, record, session.deadline)
    api.delete(record.obj)
    api.delete(kinds.LEASE.new(names.record(session.name), session.namespace))
    session.forget()


def record_uid(session: Session) -> str | None:
    found = session.api.get(kinds.CONFIG_MAP, names.record(session.name), session.namespace)
    return found["metadata"]["uid"] if found else None


def sweep(session: Session, uid: str | None) -> bool:
    """Delete by label, for a run whose record is gone or unreadable. False if nothing was left.

    `uid` is the unreadable record's. Any other is a new run's, whose objects have the same labels.
    """
    api, namespace = session.api, session.namespace
    selector = f"{labels.KEY}={labels.run_key(namespace, session.name)}"
    last = [kinds.COMPUTE_DOMAIN, kinds.VOLUME_CLAIM, kinds.CONFIG_MAP]
    first = [kind for kind in _every_kind(session) if kind not in last]
    found = False
    domains = [kinds.COMPUTE_DOMAIN] if kinds.COMPUTE_DOMAIN in session.observer.served else []

    def patience() -> float:
        """A pod that outlasts its own grace is waited for only for the sake of its domain."""
        standing = (
            d for d in _still_there(api, namespace, domains, selector) if not is_deleting(d)
        )
        return Timing().terminating_grace if any(standing) else 0.0

    for stage in ([*first, kinds.POD], last):
        served = [kind for kind in stage if kind in session.observer.served]
        while left := _still_there(api, namespace, served, selector, patience()):
            if record_uid(session) not in (None, uid):
                return found
            found = True
            for obj in left:
                if not is_deleting(obj) and not is_controlled(obj):
                    api.delete(obj)
            if time.monotonic() >= session.deadline:
                raise WaitTimeout(
                    f"Timed out while {session.name} was being removed, waiting for "
                    f"{some(map(ref_of, left))} to go. Delete it again."
                )
            time.sleep(0.2)
    return found


def _every_kind(session: Session) -> list[Kind]:
    components = (*RUNTIMES.values(), *SCHEDULERS.values(), *ROUTES.values())
    made = {(kind.group, kind.name) for c in components for kind in c.creates(Choices())}
    made |= {(kind.group, kind.name) for group in DISCOVERY_KINDS.values() for kind in group}
    versions = {(k.group, k.name): k for k in reversed(list(session.observer.served))}
    return [kinds.SERVICE, *(versions[key] for key in made if key in versions)]


def _still_there(
    api: Api, namespace: str, wanted: list[Kind], selector: str, patience: float = 0.0
) -> list[Obj]:
    overdue = api.now() - patience
    return [
        obj
        for kind in dict.fromkeys(wanted)
        for obj in if_allowed(partial(api.list, kind, namespace, labels=selector)) or ()
        if not names.is_rendered(obj)
        and not (is_deleting(obj) and parse_time(obj["metadata"]["deletionTimestamp"]) < overdue)
    ]
