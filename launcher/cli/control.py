"""Commands that change a run."""

from __future__ import annotations

from typing import Any

import click

from launcher.cli import options, output

_common = options.together(options.timeout_option, options.output_option(), options.cluster_options)


def _replicas_option(role: str) -> Any:
    return click.option(
        f"--{role}", type=click.IntRange(0), metavar="N", help=f"How many {role} replicas."
    )


@click.command()
@options.name_argument()
@options.together(*map(_replicas_option, ("prefill", "decode", "frontend")))
@_common
def scale(name: str, timeout: float | None, form: str, **roles: int | None) -> None:
    """Add or remove a service's replicas, leaving the rest alone.

    \b
    Example:
      launcher scale deepseek-r1 --prefill 6 --decode 2
    """
    replicas: dict[str, Any] = {role: count for role, count in roles.items() if count is not None}
    if not replicas:
        raise click.UsageError("Give --prefill, --decode or --frontend.")
    run = options.connect()._run(name)
    with output.progress() as on_event:
        status = run.scale(**replicas, timeout=timeout, on_event=on_event)
    output.view(status, form)


@click.command()
@options.name_argument()
@click.argument("gangs", nargs=-1, metavar="[GANG]...")
@_common
def retry(name: str, gangs: tuple[str, ...], timeout: float | None, form: str) -> None:
    """Resume a launch, and try its parked gangs again: those named, or all.

    \b
    Example:
      launcher retry deepseek-r1 prefill-2
    """
    run = options.connect()._run(name)
    with output.progress() as on_event:
        status = run.retry(*gangs, timeout=timeout, on_event=on_event)
    output.view(status, form)


@click.command()
@options.name_argument()
@_common
def stop(name: str, timeout: float | None, form: str) -> None:
    """Free a run's GPUs, and keep its record for a restart.

    \b
    Example:
      launcher stop deepseek-r1
    """
    run = options.connect()._run(name)
    with output.progress() as on_event:
        status = run.stop(timeout=timeout, on_event=on_event)
    output.view(status, form)


@click.command()
@options.name_argument()
@_common
def restart(name: str, timeout: float | None, form: str) -> None:
    """Launch a run again from its record, with new pods.

    \b
    Example:
      launcher restart deepseek-r1
    """
    run = options.connect()._run(name)
    with output.progress() as on_event:
        status = run.restart(timeout=timeout, on_event=on_event)
    output.view(status, form)


@click.command()
@options.name_argument()
@_common
def delete(name: str, timeout: float | None, form: str) -> None:
    """Remove a run and all that launcher made for it.

    Volume claims stay, unless the workload said otherwise. A run that is already gone is not
    an error.

    \b
    Example:
      launcher delete deepseek-r1
    """
    launcher = options.connect()
    with output.progress() as on_event:
        deleted = launcher.delete(name, timeout=timeout, on_event=on_event)
    if form == "json":
        output.data({"name": name, "namespace": launcher.namespace, "deleted": deleted})
    elif deleted:
        click.echo(f"{name} deleted")
    else:
        output.say(f"There is no run {name} in namespace {launcher.namespace}; nothing to delete.")
