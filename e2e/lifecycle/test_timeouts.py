"""Every call ends at its timeout, and names what it waited for. Nothing here would end without."""

import socket

import pytest

from e2e.chaos.proxy import Proxy
from e2e.runs import NEVER, quiet, service, training
from launcher import Launcher, WaitTimeout
from launcher.cluster.api import Api
from launcher.driver import store


def test_a_submit_behind_a_slow_delete_shows_and_names_the_pods_that_it_waits_for(
    launcher, sandbox
):
    sandbox.add_rack("a", 2)
    sandbox.configure("job-*", terminate=NEVER)
    job, events = training(nodes=1, termination_grace="1h"), []
    run = launcher.submit(job, on_event=quiet)
    with pytest.raises(WaitTimeout, match=r"Pod/job-0-"):
        run.delete(timeout=0.1, on_event=quiet)
    with pytest.raises(WaitTimeout, match=r"being removed, waiting for Pod/job-0-"):
        launcher.submit(job, timeout=0.1, on_event=events.append)
    assert events[0].status.activity == "deleting"


CALLS = {
    "submit": lambda launcher, **options: launcher.submit(service(), **options),
    "delete": lambda launcher, **options: launcher.delete("svc", **options),
    **{
        verb: lambda launcher, verb=verb, **options: getattr(launcher._run("svc"), verb)(**options)
        for verb in ("wait", "scale", "retry", "restart", "stop")
    },
}


@pytest.mark.parametrize("call", CALLS)
def test_a_server_that_accepts_and_hangs_is_given_up_on(call, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "GRACE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        path, url = tmp_path / "config", f"http://127.0.0.1:{server.getsockname()[1]}"
        path.write_text(
            "current-context: c\n"
            "contexts: [{name: c, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: '{url}'}}}}]"
        )
        with pytest.raises(WaitTimeout, match=r"waiting for the cluster at http://127\.0\.0\.1"):
            CALLS[call](Launcher(kubeconfig=path), timeout=0.1, on_event=quiet)


def test_an_outage_during_a_wait_ends_it_at_the_timeout(sandbox, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(Api, "patience", 3600)
    sandbox.add_rack("a", 2)
    sandbox.configure("job-*", pull=NEVER)
    with Proxy(sandbox, tmp_path) as proxy:

        def fail_from_now_on(event):
            proxy.fault_for = lambda request: "500"

        launcher = Launcher(kubeconfig=proxy.kubeconfig, namespace=namespace)
        with pytest.raises(WaitTimeout, match="waiting for the cluster"):
            launcher.submit(training(), timeout=1, on_event=fail_from_now_on)
    assert proxy.injected
