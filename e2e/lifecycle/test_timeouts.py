"""Every call ends at its timeout, and names what it waited for. Nothing here would end without."""

import socket
from pathlib import Path

import pytest

from e2e.chaos.proxy import Proxy
from e2e.runs import NEVER, quiet, training
from launcher import Launcher, WaitTimeout, cli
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


@pytest.mark.parametrize(
    "command",
    [
        *("submit w.yaml", "submit w.yaml --dry-run", "scale svc --decode 2"),
        *(f"{verb} svc" for verb in ("wait", "retry", "restart", "stop", "delete")),
    ],
)
def test_a_server_that_accepts_and_hangs_is_given_up_on(command, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "GRACE_SECONDS", 0.1)
    monkeypatch.chdir(tmp_path)
    Path("w.yaml").write_text(
        "{apiVersion: rack-launcher/v1, kind: Training, name: j, image: i, gpus: 4}"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        Path("config").write_text(
            "current-context: c\n"
            "contexts: [{name: c, context: {cluster: c}}]\n"
            f"clusters: [{{name: c, cluster: {{server: '{url}'}}}}]"
        )
        words = [*command.split(), "--timeout", "0.1s", "--kubeconfig", "config"]
        with pytest.raises(WaitTimeout, match=r"waiting for the cluster at http://127\.0\.0\.1"):
            cli.launcher.main(words, standalone_mode=False)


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
