import itertools
import json
import shlex
import subprocess

import pytest

from launcher.plan.choices import RENDERING, Choices
from launcher.plan.launch import Launch
from launcher.render.engines import DISCOVERY_KINDS, discovery_objects, refusals
from launcher.render.pods import pod_template
from launcher.render.runtimes.native import Native
from launcher.render.stack import Ranks
from launcher.sandbox.simulators.inputs import expand
from launcher.spec.template import main_container
from launcher.spec.workloads import Disaggregated, Role

PROBES = {"startupProbe", "readinessProbe", "livenessProbe"}
SGLANG = "python3 -m dynamo.sglang --model-path m --served-model-name m"
VLLM = "python3 -m dynamo.vllm --model m --served-model-name m"
TRTLLM = "python3 -m dynamo.trtllm --model m --served-model-name m"


def launch_of(
    engine, decode, *, discovery="etcd", nvlink="rack", name="chat", choices=(), **fields
):
    fields = {"model": "m", **fields}
    service = Disaggregated(name=name, image="i", engine=engine, decode=decode, **fields)
    chosen = {"rendering": RENDERING, "discovery": discovery, "nvlink": nvlink, **dict(choices)}
    launch = Launch("team", name, service, Choices(**chosen))
    launch.enrol()
    return launch


def template(launch, role="decode", rank=0, **ranks):
    replica = launch.replicas[f"{role}-0"]
    ranks = Ranks("lead", offset=rank, leader=rank == 0, **ranks)
    return pod_template(launch, launch.gangs["base"], replica, ranks, {}, gated=False)


def container(*args, **options):
    return main_container(template(*args, **options))


def env(main):
    return {entry["name"]: entry.get("value") for entry in main["env"]}


def argv(main):
    """The words that the engine gets, after the kubelet's expansion and any shell."""
    values = {name: value for name, value in env(main).items() if value}
    words = [expand(word, values) for word in (*main["command"], *main.get("args", ()))]
    if words[0] != "/bin/sh":
        return words
    at = words.index("python3")
    echo = [*words[:at], "printf", r"%s\0", *words[at:]]
    return subprocess.check_output(echo, env=values, text=True).split("\0")[:-1]


@pytest.mark.parametrize(
    ("engine", "role", "rank", "expected"),
    [
        ("sglang", Role(gpus=4, dp=2), 0, f"{SGLANG} --tp-size 2 --dp-size 2 --host 0.0.0.0"),
        (
            "sglang",
            Role(gpus=48, dp=48, ep=48, args=["--own"]),
            11,
            f"{SGLANG} --tp-size 48 --dp-size 48 --enable-dp-attention --ep-size 48 --host 0.0.0.0 "
            "--enable-dp-lm-head --moe-dense-tp-size 1 --moe-a2a-backend deepep "
            "--max-running-requests 6144 "
            "--dist-init-addr lead:29500 --nnodes 12 --node-rank 11 --own",
        ),
        (
            "vllm",
            Role(gpus=8, pp=2),
            1,
            f"{VLLM} --tensor-parallel-size 4 --pipeline-parallel-size 2 "
            "--distributed-executor-backend mp --master-addr lead --master-port 29500 "
            "--nnodes 2 --node-rank 1 --headless",
        ),
        (
            "vllm",
            Role(gpus=16, dp=8, ep=16, args=["--own", "a; `b` $c"]),
            3,
            f"{VLLM} --tensor-parallel-size 2 --data-parallel-size 8 --enable-expert-parallel "
            "--data-parallel-hybrid-lb --data-parallel-size-local 2 --data-parallel-address lead "
            "--data-parallel-rpc-port 13445 --own 'a; `b` $c' --data-parallel-start-rank 6",
        ),
        (
            "trtllm",
            Role(gpus=4, dp=4, ep=4),
            0,
            f"{TRTLLM} --tensor-parallel-size 4 --expert-parallel-size 4 --enable-attention-dp",
        ),
    ],
)
def test_aggregated_worker_commands(engine, role, rank, expected):
    assert argv(container(launch_of(engine, role), rank=rank)) == shlex.split(expected)


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_disaggregated_workers_know_their_part_and_how_to_pass_the_cache(role):
    def flags(engine, **fields):
        launch = launch_of(engine, Role(gpus=4), prefill=Role(gpus=4), **fields)
        words = argv(container(launch, role))
        assert words[words.index("--disaggregation-mode") + 1] == role
        return dict(itertools.pairwise(words))

    assert flags("sglang")["--disaggregation-transfer-backend"] == "nixl"
    side = {"prefill": "kv_producer", "decode": "kv_consumer"}[role]
    assert json.loads(flags("vllm")["--kv-transfer-config"])["kv_role"] == side
    transceiver = "--trtllm.cache_transceiver_config.backend"
    assert flags("trtllm")[transceiver] == "DEFAULT"
    assert transceiver not in flags("trtllm", args=["--extra-engine-args", "/own.yaml"])


def test_a_models_name_stays_text():
    model = "$(LAUNCHER_ROLE) $$ {{x}}"
    assert argv(container(launch_of("vllm", Role(gpus=8, dp=8), model=model))).count(model) == 2


def test_only_rank_0_is_probed_and_it_has_two_hours_to_load():
    launch = launch_of("sglang", Role(gpus=8, readiness_probe={"tcpSocket": {"port": 1}}))
    leader, follower = container(launch), container(launch, rank=1)
    startup = leader["startupProbe"]
    assert startup["periodSeconds"] * startup["failureThreshold"] == 7200
    assert leader["readinessProbe"] == {"tcpSocket": {"port": 1}}
    assert not PROBES & follower.keys()


def test_a_command_replaces_the_engines_but_keeps_its_env_ports_and_probes():
    main = container(launch_of("sglang", Role(gpus=8, command=["serve"], args=["--x"])))
    assert argv(main) == ["serve", "--x"]
    assert env(main)["DYN_SYSTEM_PORT"] == str(main["ports"][0]["containerPort"])
    assert main.keys() >= PROBES


def test_the_frontend_serves_the_runs_port_and_takes_no_worker_flags():
    launch = launch_of("vllm", Role(gpus=4), port=9000, args=["--for-workers"])
    main = container(launch, "frontend")
    assert argv(main) == ["python3", "-m", "dynamo.frontend"]
    assert env(main)["DYN_HTTP_PORT"] == "9000"
    assert main["readinessProbe"]["httpGet"]["port"] == 9000


def test_multi_node_nvlink_is_switched_on_only_with_a_channel():
    def setting(gpus=8, **options):
        return env(container(launch_of("vllm", Role(gpus=gpus), **options))).get(
            "NCCL_MNNVL_ENABLE"
        )

    assert (setting(), setting(nvlink="none"), setting(gpus=1)) == ("1", "0", None)
    assert setting(env={"NCCL_MNNVL_ENABLE": "0"}) == "0"


def test_an_operator_is_left_to_add_discovery_and_multi_node_flags():
    launch = launch_of("sglang", Role(gpus=8), discovery="none")
    main = container(launch, engine_flags=False)
    assert "--nnodes" not in argv(main) and "DYN_NAMESPACE" not in env(main)
    assert discovery_objects(launch) == []


@pytest.mark.parametrize(("discovery", "role"), [("etcd", "etcd"), ("kubernetes", "decode")])
def test_discovery_selects_the_runs_own_pods(discovery, role):
    launch, other = (launch_of("vllm", Role(gpus=4), discovery=discovery, name=n) for n in "ab")
    objects = discovery_objects(launch)
    assert [obj["kind"] for obj in objects] == [kind.name for kind in DISCOVERY_KINDS[discovery]]
    selector = objects[-1]["spec"]["selector"].items()
    assert selector <= template(launch, role)["metadata"]["labels"].items()
    assert not selector <= template(other, role)["metadata"]["labels"].items()
    for each in ("decode", "frontend"):
        values = env(container(launch, each))
        assert (values["DYN_NAMESPACE"], values["DYN_DISCOVERY_BACKEND"]) == ("team-a", discovery)


def test_kubernetes_discovery_is_granted_to_every_account_in_use():
    launch = launch_of("vllm", Role(gpus=4, service_account="own"), discovery="kubernetes")
    used = {template(launch, role)["spec"]["serviceAccountName"] for role in launch.shapes}
    binding = next(obj for obj in discovery_objects(launch) if obj["kind"] == "RoleBinding")
    assert {subject["name"] for subject in binding["subjects"]} == used == {"own", "chat-discovery"}


@pytest.mark.parametrize(
    ("engine", "role", "fix"),
    [
        ("trtllm", Role(gpus=8), 'runtime="dynamo"'),
        ("trtllm", Role(gpus=8, command=["python3", "-m", "dynamo.trtllm"]), 'runtime="dynamo"'),
        ("trtllm", Role(gpus=4, dp=2), "Set dp=4"),
        ("vllm", Role(gpus=8, dp=8, ep=4), "Set ep=8"),
        ("vllm", Role(gpus=12, dp=4), "a divisor or a multiple of 4"),
        ("vllm", Role(gpus=0, nodes=2), "Give the role GPUs"),
    ],
)
def test_a_layout_that_the_engine_cannot_run_is_refused_with_the_alternative(engine, role, fix):
    launch = launch_of(engine, role)
    [finding] = refusals(launch.workload, launch.shapes, Native())
    assert finding.cause.startswith("decode: ") and fix in finding.fix


def test_multi_node_trtllm_is_accepted_where_something_starts_mpi():
    class WithMpi(Native):
        launches_mpi = True

    for role, runtime in ((Role(gpus=8), WithMpi()), (Role(gpus=8, command=["mpirun"]), Native())):
        launch = launch_of("trtllm", role)
        assert refusals(launch.workload, launch.shapes, runtime) == []
