"""Making a run's record: a new one, or the next revision of one that exists."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from launcher.driver.claims import disown_kept
from launcher.driver.cleanup import remove
from launcher.driver.discover import take_survey
from launcher.driver.loop import OnEvent
from launcher.driver.preflight import preflight
from launcher.driver.store import Session
from launcher.model import check_model, without_check_settings
from launcher.reconcile.changes import difference, succeeding
from launcher.reconcile.prepare import prepare, refuse
from launcher.spec.workloads import AnyWorkload
from launcher.state.run import Launch


def name_for(workload: AnyWorkload) -> str:
    suffix = "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(5))
    return workload.name or f"{(workload.generate_name or '').rstrip('-')}-{suffix}"


def start(
    session: Session,
    workload: AnyWorkload,
    *,
    replacing: bool,
    owner: dict[str, str] | None,
    showing: Callable[[], AbstractContextManager[OnEvent]],
) -> None:
    """Attach to the run if it has this spec; else create it, or replace it."""
    while (record := session.load()) is None or record.launch.outcome == "Deleting":
        if record:
            with showing() as on_event:
                remove(session, on_event)  # finish a delete that was cut short
        elif session.create(_checked(session, workload), owner):
            return
    old = record.launch
    if changed := difference(old.workload, without_check_settings(workload)):
        refuse(None if replacing else changed)
    # A launch that gave up for want of capacity is worth another go, as its exit code said.
    transient = old.outcome == "Failed" and any(f.waiting_helps for f in old.findings[:1])
    if changed or transient or (replacing and old.outcome):
        begin_again(session, workload, submitted=True)


def begin_again(session: Session, workload: AnyWorkload, *, submitted: bool = False) -> None:
    """Nothing of the old revision is touched until the new one has passed every check.

    The model is checked only when the workload is `submitted`: a record does not say how.
    """
    old = session.record().launch
    revision, new = old.revision, _checked(session, workload, old, model=submitted)
    disown_kept(session.api, old)
    # Someone else who got there first with this very spec has done the job.
    session.update(
        lambda old: (
            old
            if old.revision != revision and old.workload == new.workload
            else succeeding(old, new)
        )
    )


def _checked(
    session: Session, workload: AnyWorkload, old: Launch | None = None, *, model: bool = True
) -> Launch:
    api = session.api
    survey = take_survey(api, session.namespace, workload, session.observer)
    launch, preview = prepare(without_check_settings(workload), session.name, survey)
    notes = check_model(workload, launch, survey) if model else ()
    cleared, now = preflight(api, preview.launch, old), api.now()
    disown_kept(api, launch)
    return replace(
        launch,
        choices=replace(launch.choices, notes=(*launch.choices.notes, *notes, *cleared.skipped)),
        revision=secrets.token_hex(4),
        submitted=now,
        started=now,
        priority=cleared.priority,
    )
