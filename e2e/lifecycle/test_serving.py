"""Launching services: racks, domains, gates, and life after launcher has gone."""

import json

import pytest

from e2e import support
from e2e.runs import (
    NEVER,
    contents,
    domain_sizes,
    env_of,
    example,
    first_finding,
    live_pods,
    quiet,
    racks_of,
    reach,
    service,
    uids,
)
from e2e.support import ROOT, ready_pods, repeats, wait_until
from launcher import Refused, Role, RunFailed, RunNotFound, Secret, Volume, WaitTimeout
from launcher.kube import kinds, labels
from launcher.kube.objects import name_of
from launcher.kube.pods import gates_of, is_ready


def test_3p1d_fills_a_rack_runs_on_alone_and_leaves_its_cache(
    sandbox, api, namespace, launcher, cli
):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 18)
    sandbox.add_rack("b", 17)
    events = []
    run = launcher.submit(example("deepseek_r1"), on_event=events.append)

    assert events[-1].status.phase == "Running"
    workers = live_pods(api, namespace, role="prefill") + live_pods(api, namespace, role="decode")
    assert len({pod["spec"]["nodeName"] for pod in workers}) == 18
    assert racks_of(workers) == {"a"}
    assert domain_sizes(api, namespace) == [18]
    (frontend,) = live_pods(api, namespace, role="frontend")
    assert "resourceClaims" not in frontend["spec"]
    assert run.endpoint == f"http://deepseek-r1-api.{namespace}.svc:8000"

    # A second submit attaches, and writes nothing of launcher's.
    ours = ("ConfigMap/", "Lease/", "Service/")
    before, pods = contents(api, namespace), uids(live_pods(api, namespace))
    cli("submit", ROOT / "examples" / "deepseek_r1.py")
    after = contents(api, namespace)
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in before if name.startswith(ours))
    assert uids(live_pods(api, namespace)) == pods

    for victim in (workers[0], workers[-1]):
        api.delete(victim)
        back = wait_until(
            lambda victim=victim: (
                (pod := api.get(kinds.POD, name_of(victim), namespace))
                and uids([pod]) != uids([victim])
                and is_ready(pod)
                and pod
            )
        )
        assert (gates_of(back), racks_of([back])) == ([], {"a"})

    assert run.delete(on_event=quiet)
    wait_until(lambda: list(contents(api, namespace)) == ["PersistentVolumeClaim/models"])
    assert not launcher.delete("deepseek-r1", on_event=quiet)


def test_releasing_on_ready_deadlocks_and_the_planner_refuses_it(sandbox, api, namespace, launcher):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 18)
    with pytest.raises(Refused) as refusal:
        launcher.submit(example("deepseek_r1", release_on="ready"))
    assert refusal.value.code == "wait-cycle"
    assert "base being Ready waits for the domain of 18 nodes" in str(refusal.value)
    assert "being scheduled waits for base being Ready" in str(refusal.value)
    assert not contents(api, namespace)

    # The control: the same policy by hand.
    support.create_domain(api, "nvl", namespace, 18)
    api.create(support.stateful_set("base", namespace, 14, domain="nvl"))
    api.create(support.stateful_set("scaled", namespace, 4, domain="nvl", gate="example.com/base"))
    support.wait_until_held_by_domain(api, namespace, 14)
    assert not ready_pods(api, namespace)
    for pod in api.list(kinds.POD, namespace, labels="app=scaled"):
        api.patch(kinds.POD, name_of(pod), namespace, {"spec": {"schedulingGates": None}})
    wait_until(lambda: len(ready_pods(api, namespace)) == 18)


def test_scaled_gangs_follow_a_base_gang_that_is_scheduled_but_not_ready(sandbox, launcher):
    sandbox.add_rack("a", 4)
    sandbox.configure("*decode*", pull=NEVER)
    run = launcher.submit(service(), wait=False, on_event=quiet)
    reach(run, prefill_1="ready")
    assert run.status().phase == "Starting"
    run.delete(on_event=quiet)


@pytest.mark.crds("dynamo")
def test_the_vllm_example_is_5_pods_and_16_gpus(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    status = launcher.submit(example("vllm_gb200"), on_event=quiet).status()
    assert (status.phase, status.pods, status.gpus) == ("Running", 5, 16)
    assert domain_sizes(api, namespace) == [4]


def test_the_three_rack_example_mixes_roles_in_each_rack(sandbox, api, namespace, launcher):
    for rack in "abcd":
        sandbox.add_rack(rack, 18)
    status = launcher.submit(example("three_racks"), on_event=quiet).status()
    assert status.phase == "Running"
    assert domain_sizes(api, namespace) == [18, 18, 18]
    for rack in status.racks:
        assert sorted(tray.role for tray in rack.trays) == ["decode"] * 12 + ["prefill"] * 6


def test_the_8_gpu_example_has_no_domain(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    sandbox.add_nodes("h200", 4, resources={"rdma/ib": 8})
    assert launcher.submit(example("eight_gpu_nodes"), on_event=quiet).status().gpus == 32
    assert domain_sizes(api, namespace) == []
    assert racks_of(live_pods(api, namespace, role="decode")) == {"h200"}


def test_a_replica_lands_in_the_rack_that_has_room(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 18)
    sandbox.add_rack("b", 18)
    sandbox.fill_rack("a", 10)
    for _ in range(repeats(20, 2)):
        run = launcher.submit(service(prefill=0, decode_nodes=12), on_event=quiet)
        assert racks_of(live_pods(api, namespace)) == {"b"}
        assert run.status().gangs[0].replicas[0].attempt == 0
        run.delete(on_event=quiet)


def test_cordoned_lost_tainted_and_occupied_nodes_are_not_free(sandbox, launcher):
    nodes = sandbox.add_rack("a", 5)
    sandbox.add_rack("a", 1, taints=["team=other:NoSchedule"])
    sandbox.cordon(nodes[0])
    sandbox.lose_node(nodes[1])
    sandbox.fill_rack("a", [nodes[2]], gpus=1)
    assert launcher.plan(service(prefill=0, decode_nodes=2)).fits_now
    assert not launcher.plan(service(prefill=0, decode_nodes=3)).fits_now


def test_small_pods_leave_whole_nodes_to_those_that_need_them(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 3)
    workload = service(prefill=0).model_copy(
        update={"prefill": Role(replicas=4, gpus=1, min_available=4)}
    )
    assert launcher.submit(workload, on_event=quiet).status().phase == "Running"
    small = live_pods(api, namespace, role="prefill")
    assert len({pod["spec"]["nodeName"] for pod in small}) == 1
    assert domain_sizes(api, namespace) == [2]


def test_one_domain_for_each_replica(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 7)
    launcher.submit(service(prefill_nodes=2, decode_nodes=3, nvlink="replica"), on_event=quiet)
    assert domain_sizes(api, namespace) == [2, 2, 3]


def test_a_killed_submit_is_finished_by_the_next(sandbox, api, namespace, launcher, cli):
    sandbox.set_driver("barrier")
    sandbox.add_rack("a", 18)
    file = ROOT / "examples" / "deepseek_r1.py"
    first = cli.start("submit", file)
    wait_until(lambda: api.list(kinds.STATEFUL_SET, namespace))
    first.kill()
    first.wait()
    status = launcher.get("deepseek-r1").status()
    assert status.driver is None
    if status.gangs[-1].state == "gated":
        assert "no-driver" in [finding.code for finding in status.findings]
    assert json.loads(cli("submit", file, "-o", "json").stdout)["phase"] == "Running"
    assert len(live_pods(api, namespace)) == 20
    assert domain_sizes(api, namespace) == [18]


def test_settings_reach_the_pods(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 2, taints=["team=ml:NoSchedule"], resources={"vpc.amazonaws.com/efa": 4})
    api.create(kinds.SECRET.new("hf", namespace, stringData={"token": "s3cret"}))
    workload = service(
        prefill=0,
        env={"NOTE": "$(HOME) costs $$5"},
        secrets=[Secret(name="hf", key="token", env="HF_TOKEN")],
        files={"/etc/engine.yaml": "batch: 8\n"},
        volumes=[
            Volume(claim="weights", mount="/weights", size="1Ti"),
            Volume(
                claim="tmp", mount="/s", size="1Gi", storage_class="shared-on-demand", keep=False
            ),
        ],
        resources={"vpc.amazonaws.com/efa": 4},
        tolerations=[{"key": "team", "operator": "Exists"}],
        pod_patch={"spec": {"containers": [{"name": "main", "workingDir": "/work"}]}},
    )
    run = launcher.submit(workload, on_event=quiet)
    pod = live_pods(api, namespace)[0]
    main = pod["spec"]["containers"][0]
    assert env_of(pod)["NOTE"] == "$$(HOME) costs $$$$5"
    assert env_of(pod)["LAUNCHER_LEADER_ADDR"] == "svc-decode-0-0.svc-peers"
    assert main["workingDir"] == "/work"
    mounts = {mount["mountPath"] for mount in main["volumeMounts"]}
    assert mounts >= {"/dev/shm", "/weights", "/s", "/etc/engine.yaml"}
    assert "s3cret" not in json.dumps(api.list(kinds.CONFIG_MAP, namespace))
    run.delete(on_event=quiet)
    wait_until(lambda: list(contents(api, namespace)) == ["PersistentVolumeClaim/weights"])


def test_stop_restart_and_replace(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    run = launcher.submit(service(), on_event=quiet)
    first = uids(live_pods(api, namespace))

    with pytest.raises(Refused, match=r"prefill\.replicas 2 → 3") as changed:
        launcher.submit(service(prefill=3, env={"TOKEN": "s3cret"}))
    assert changed.value.code == "spec-changed"
    assert "s3cret" not in repr(changed.value.findings)
    with pytest.raises(Refused) as too_large:
        launcher.submit(service(decode_nodes=5), replace=True)
    assert too_large.value.code == "never-fits"
    assert uids(live_pods(api, namespace)) == first

    launcher.submit(service(prefill=1, decode_nodes=3), replace=True, on_event=quiet)
    assert not first & uids(live_pods(api, namespace))
    assert len(live_pods(api, namespace, role="decode")) == 3

    assert run.stop(on_event=quiet).phase == "Stopped"
    assert not api.list(kinds.POD, namespace)
    assert domain_sizes(api, namespace) == []
    assert [(status.name, status.phase) for status in launcher.list()] == [("svc", "Stopped")]
    with pytest.raises(RunFailed, match="launcher restart svc"):
        run.wait(on_event=quiet)
    assert run.restart(on_event=quiet).phase == "Running"


def test_a_run_whose_record_is_gone_or_damaged_can_be_deleted(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    run = launcher.submit(service(), on_event=quiet)
    api.patch(kinds.CONFIG_MAP, "launcher-svc", namespace, {"data": {"state.json": "{"}})
    with pytest.raises(Exception, match="launcher delete svc"):
        run.status()
    assert launcher.delete("svc", on_event=quiet)
    wait_until(lambda: not contents(api, namespace))
    with pytest.raises(RunNotFound):
        launcher.get("svc")


def test_generate_name_makes_a_new_run_each_time(sandbox, launcher):
    sandbox.add_rack("a", 2)
    workload = service(None, prefill=0, decode_nodes=1, generate_name="try-")
    names = {launcher.submit(workload, on_event=quiet).name for _ in range(2)}
    assert len(names) == 2
    assert {status.name for status in launcher.list()} == names


def test_a_timeout_while_loading_leaves_the_run_alone(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    loading = sandbox.configure(pull=NEVER)
    with pytest.raises(WaitTimeout) as timeout:
        for _ in range(60):
            try:
                launcher.submit(service(), timeout=2, on_event=quiet)
            except WaitTimeout:
                if len(support.bound_pods(api, namespace)) == 4:
                    raise
    assert timeout.value.exit_code == 75
    pods = uids(live_pods(api, namespace))
    sandbox.clear(loading)
    assert launcher.get("svc").wait(on_event=quiet).phase == "Running"
    assert uids(live_pods(api, namespace)) == pods


def test_a_timeout_while_waiting_holds_nothing_and_is_explained(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    sandbox.fill_rack("a", 2)
    with pytest.raises(WaitTimeout, match="holds no node") as timeout:
        launcher.submit(service(), timeout=0.5, on_event=quiet)
    assert timeout.value.findings[0].code == "rack-full"
    assert not api.list(kinds.POD, namespace)
    assert [f.code for f in launcher.why("svc").findings] == ["rack-full", "no-driver"]


def test_a_start_deadline_ends_a_run_that_never_ran(sandbox, api, namespace, launcher):
    sandbox.add_rack("a", 4)
    sandbox.configure(pull=NEVER)
    with pytest.raises(RunFailed) as failure:
        launcher.submit(service(start_deadline=1), on_event=quiet)
    assert (failure.value.code, failure.value.exit_code) == ("start-deadline", 75)
    assert not api.list(kinds.POD, namespace, labels=labels.RUN)
    first_finding(launcher.get("svc"), "start-deadline")
