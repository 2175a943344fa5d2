"""What each gang scheduler makes of a workload and a cluster's queues, with no cluster."""

from dataclasses import replace

import pytest

from launcher import Disaggregated, Fleet, Launcher, Refused, Role, Training
from launcher.integrations import SCHEDULERS
from launcher.integrations.coscheduling.kinds import COSCHEDULING_GROUP, COSCHEDULING_GROUP_LABEL
from launcher.integrations.dynamo.kinds import DYNAMO_BETA
from launcher.integrations.grove.kinds import POD_CLIQUE_SET
from launcher.integrations.jobset.kinds import JOB_SET
from launcher.integrations.kai.kinds import KAI_GROUP, KAI_QUEUE, KAI_QUEUE_LABEL, KAI_TOPOLOGY
from launcher.integrations.kueue.kinds import KUEUE
from launcher.integrations.volcano.kinds import HYPER_NODE, VOLCANO_GROUP, VOLCANO_QUEUE
from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind
from launcher.kube.resources import GPU
from launcher.placement.hardware import described_cluster, read_fleet
from launcher.reconcile.choose import choose_stack
from launcher.reconcile.prepare import prepare


def job(**fields):
    return Training(**{"name": "j", "image": "i:1", "command": ["run"], "nodes": 4} | fields)


def service(**fields):
    sizes = {"prefill": Role(replicas=2, nodes=2), "decode": Role(nodes=2)}
    return Disaggregated(name="s", image="i:1", **sizes | fields)


def surveyed(workload, *objects, served=(), hidden=()):
    """On two racks with these objects. Every kind that is served can be read, unless `hidden`."""
    survey = described_cluster(Fleet(racks=2), "team", workload)
    served = {*survey.served, *served, *map(Kind.of, objects), *hidden}
    readable = {k: [obj for obj in objects if Kind.of(obj) == k] for k in served - {*hidden}}
    snapshot = replace(survey.snapshot, objects=readable)
    facts = {"network-topology-aware": "on"}
    return replace(survey, snapshot=snapshot, served=served, offline=False, facts=facts)


def choose(workload, *objects, **options):
    survey = surveyed(workload, *objects, **options)
    return choose_stack(workload, read_fleet(workload, survey, can_grow=False), survey)


def refusal(workload, *objects, **options):
    with pytest.raises(Refused) as raised:
        choose(workload, *objects, **options)
    return raised.value.findings[0]


def kueue(queue="research", *, level=labels.CLIQUE, version="v1beta2", active=True, **spec):
    def new(kind, name, **fields):
        return Kind(KUEUE + version, kind).new(name, **fields)

    quota = {"name": GPU, "nominalQuota": 64} | spec.pop("quota", {})
    groups = [{"flavors": [{"name": "f", "resources": [quota]}]}]
    status = {"conditions": [{"type": "Active", "status": "True"}]} if active else {}
    return [
        new("Workload", "someone-elses"),
        new("LocalQueue", queue, spec={"clusterQueue": "all"}, status=status),
        new("ClusterQueue", "all", spec={"resourceGroups": groups, **spec}),
        new("ResourceFlavor", "f", spec={"topologyName": "t"} if level else {}),
        new("Topology", "t", spec={"levels": [{"nodeLabel": level}]}),
    ]


def volcano(queue="default", state="Open", **spec):
    return [
        VOLCANO_GROUP.new("someone-elses"),
        VOLCANO_QUEUE.new(queue, spec=spec, status={"state": state}),
        HYPER_NODE.new("h", spec={"tier": 1, "tierName": labels.CLIQUE}),
    ]


def kai(limit=-1):
    resources = {"gpu": {"limit": limit}}
    return [
        JOB_SET.new("someone-elses"),
        KAI_GROUP.new("someone-elses"),
        KAI_QUEUE.new("org", spec={"resources": resources}, status={"childQueues": ["team"]}),
        KAI_QUEUE.new("team", spec={"parentQueue": "org"}),
        KAI_TOPOLOGY.new("t", spec={"levels": [{"nodeLabel": labels.CLIQUE}]}),
    ]


COSCHEDULING = [COSCHEDULING_GROUP.new("someone-elses")]


@pytest.mark.parametrize(
    ("objects", "fields", "scheduler"),
    [
        (kueue() + kai() + volcano(), {}, "kueue"),
        (kueue(version="v1beta1"), {}, "kueue"),
        (kueue() + kai() + volcano(), {"queue": "team"}, "kai"),
        (kueue() + kai() + volcano(), {"queue": "default"}, "volcano"),
        (kueue(active=False), {}, "default"),
        (volcano(state=None), {}, "default"),
        (kai()[:-1], {}, "default"),  # Run:ai
        (kai()[1:], {}, "default"),  # it makes no gang of a plain Job
        (COSCHEDULING, {}, "default"),
        (COSCHEDULING, {"scheduler_name": "gangs"}, "coscheduling"),
    ],
)
def test_auto_takes_the_first_scheduler_that_is_seen_to_run(objects, fields, scheduler):
    assert choose(job(**fields), *objects).scheduler == scheduler


@pytest.mark.parametrize(
    ("objects", "queue", "code", "words"),
    [
        (kueue(), "resaerch", "bad-queue", "Set `queue` to research."),
        (kai(), "org", "bad-queue", "Set `queue` to team."),
        (volcano() + volcano("old", "Closed"), "old", "bad-queue", "old is Closed"),
        (volcano() + volcano("leaf", parent="default"), "default", "bad-queue", "to leaf."),
        (kueue(quota={"nominalQuota": 8}), "research", "queue-too-small", "16 GPUs"),
        (kai(limit=8), "team", "queue-too-small", "Queue/org allows at most 8"),
        (volcano(capability={GPU: "8"}), "default", "queue-too-small", "at most 8"),
    ],
)
def test_a_queue_that_could_never_run_it_is_refused(objects, queue, code, words):
    finding = refusal(job(queue=queue), *objects)
    assert finding.code == code and words in str(finding)


def test_what_a_kueue_queue_may_borrow_counts():
    small = {"nominalQuota": 8}
    assert choose(job(queue="research"), *kueue(quota=small, cohortName="c")).scheduler == "kueue"
    capped = kueue(quota=small | {"borrowingLimit": 4}, cohortName="c")
    assert "at most 12" in refusal(job(queue="research"), *capped).cause


def test_queues_that_cannot_be_read_are_said_to_be_unchecked():
    hidden = [VOLCANO_QUEUE]
    choices = choose(job(queue="q"), served=[VOLCANO_GROUP], hidden=hidden)
    assert "The check of Volcano queue q was skipped: you may not read queues." in choices.notes


@pytest.mark.parametrize(
    ("workload", "objects", "placer"),
    [
        (job(segment=2), kueue(), "scheduler"),
        (job(segment=2), kueue(level=None), "launcher"),
        (job(segment=2), volcano(), "scheduler"),
        (job(segment=2), volcano()[:-1], "launcher"),
        (job(segment=2), kai(), "launcher"),
        (job(), kai(), "scheduler"),
        (job(exclusive="everyone"), kueue(), "launcher"),
        (service(), kueue(), "launcher"),
        (service(nvlink="replica"), kueue(), "scheduler"),
        (service(nvlink="replica", placement="one-rack"), volcano(), "launcher"),
    ],
)
def test_the_scheduler_places_only_what_it_can_be_told(workload, objects, placer):
    choices = choose(workload, *objects)
    assert choices.scheduler != "default" and choices.placer == placer


def test_segments_cannot_be_pinned_where_kueue_assigns_nodes_by_another_topology():
    finding = refusal(job(segment=2, queue="research"), *kueue(level="cloud.example/block"))
    assert "topology_key" in finding.fix


def test_a_jobset_of_more_segments_than_kueue_has_pod_sets_becomes_one_job():
    objects = [*kueue(quota={"nominalQuota": 999}), JOB_SET.new("someone-elses")]
    assert choose(job(nodes=18, segment=1), *objects).runtime == "jobset"
    assert choose(job(nodes=19, segment=1), *objects).runtime == "native"


def test_a_gang_over_more_racks_than_kueue_has_pod_sets_is_refused():
    def pod_sets(racks):
        roles = {"prefill": Role(nodes=6, replicas=racks), "decode": Role(nodes=12, replicas=racks)}
        workload = service(scheduler="kueue", domain_mode="barrier", **roles)
        manifests = Launcher().render(workload, fleet=Fleet(racks=racks))
        templates = [m["spec"]["template"] for m in manifests if m["kind"] == "StatefulSet"]
        return {template["metadata"]["annotations"][KUEUE + "role-hash"] for template in templates}

    assert len(pod_sets(9)) == 18
    with pytest.raises(Refused, match="needs 20 Kueue pod sets, and a Workload holds 18"):
        pod_sets(10)


@pytest.mark.parametrize("objects", [kueue(), volcano()])
def test_replicas_that_share_a_barrier_domain_queue_as_one_gang(objects):
    assert choose(service(domain_mode="barrier"), *objects).single_gang
    assert not choose(service(domain_mode="barrier", nvlink="replica"), *objects).single_gang
    assert not choose(service(domain_mode="elastic"), *objects).single_gang


def test_each_gang_has_a_pod_group_as_large_as_all_its_replicas():
    manifests = Launcher().render(service(scheduler="coscheduling"), fleet=Fleet(racks=1))
    groups = [m for m in manifests if Kind.of(m) == COSCHEDULING_GROUP]
    sets = [m["spec"] for m in manifests if Kind.of(m) == kinds.STATEFUL_SET]

    def pods_in(name):
        member = (COSCHEDULING_GROUP_LABEL, name)
        return sum(
            s["replicas"] for s in sets if member in s["template"]["metadata"]["labels"].items()
        )

    sizes = {g["metadata"]["name"]: g["spec"]["minMember"] for g in groups}
    assert sizes == {"s": 4, "s-prefill-1-043a7": 2} == {name: pods_in(name) for name in sizes}


@pytest.mark.parametrize("scheduler", ["auto", "coscheduling", "volcano", "kueue"])
def test_pods_go_to_the_scheduler_that_is_named(scheduler):
    workload = job(scheduler=scheduler, scheduler_name="binpack")
    [owner] = [m for m in Launcher().render(workload, fleet=Fleet()) if m["kind"] == "Job"]
    assert owner["spec"]["template"]["spec"]["schedulerName"] == "binpack"


def test_kai_gets_the_queue_and_the_priority_from_the_top_owner():
    def owner(runtime):
        stack = {"runtime": runtime, "scheduler": "kai", "queue": "q", "priority_class": "high"}
        return Launcher().render(service(engine="vllm", model="m", **stack), fleet=Fleet())[-1]

    grove, dynamo = owner("grove"), owner("dynamo")
    assert grove["metadata"]["labels"][KAI_QUEUE_LABEL] == "q"
    assert grove["spec"]["template"]["priorityClassName"] == "high"
    assert dynamo["metadata"]["annotations"] == {"nvidia.com/kai-scheduler-queue": "q"}
    assert dynamo["spec"]["priorityClassName"] == "high"


def test_auto_does_not_go_round_a_queue_that_is_too_small():
    small = kueue("default", quota={"nominalQuota": 8})
    assert refusal(job(), *small).code == "queue-too-small"


def test_a_rendered_job_is_one_kueue_workload_or_is_refused():
    def render(queue):
        segments = job(nodes=6, segment=3, scheduler="kueue", runtime="native")
        return prepare(segments, "j", surveyed(segments, *queue))[1].manifests(pin=True)

    assert [obj["spec"]["parallelism"] for obj in render(kueue()) if obj["kind"] == "Job"] == [6]
    with pytest.raises(Refused, match="never admits two Jobs together"):
        render(kueue(level=None))


def test_a_roles_priority_class_reaches_volcanos_group():
    workload = service(scheduler="volcano", decode=Role(nodes=2, priority_class="high"))
    base, *_ = (o for o in Launcher().render(workload, fleet=Fleet()) if o["kind"] == "PodGroup")
    assert base["spec"]["priorityClassName"] == "high"


def on_dynamo(**fields):
    roles = {"prefill": None, "decode": Role(gpus=8, **fields)}
    return service(runtime="dynamo", engine="vllm", model="m", scheduler="default", **roles)


@pytest.mark.parametrize(("queue", "warned"), [("team", True), ("dynamo", False)])
def test_dynamo_needs_its_kai_queue_whichever_scheduler_is_chosen(queue, warned):
    choices = choose(on_dynamo(), KAI_QUEUE.new(queue), served=(DYNAMO_BETA, POD_CLIQUE_SET))
    assert any("KAI has no queue named dynamo" in note for note in choices.notes) == warned


def test_dynamo_leaves_the_side_channel_to_the_user_only_on_ray():
    own, served = {"VLLM_NIXL_SIDE_CHANNEL_HOST": "h"}, (DYNAMO_BETA, POD_CLIQUE_SET)
    assert "is there twice" in refusal(on_dynamo(env=own), served=served).cause
    ray = {"nvidia.com/vllm-distributed-executor-backend": "Ray"}
    manifests = Launcher().render(on_dynamo(env=own, annotations=ray), fleet=Fleet())
    assert "{'name': 'VLLM_NIXL_SIDE_CHANNEL_HOST', 'value': 'h'}" in str(manifests)


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("registry.example.com:5000/mirror/kueue:v0.17.1", "0.17.1"),
        ("kueue:0.20.0-rc.1@sha256:00", "0.20.0-rc.1"),
        ("registry.example.com/kueue/kueue:main", None),
        ("registry.example.com/kueue/not-kueue:v1.0.0", None),
    ],
)
def test_a_version_is_read_from_the_controllers_image(image, version):
    deployment = {"spec": {"template": {"spec": {"containers": [{"image": image}]}}}}
    assert SCHEDULERS["kueue"].version_in([deployment]) == version


@pytest.mark.parametrize("own", [None, "kai-scheduler"])
def test_on_grove_the_default_scheduler_is_named_unless_a_patch_names_another(own):
    patch = {"pod_patch": {"spec": {"schedulerName": own}}} if own else {}
    manifests = Launcher().render(service(runtime="grove", **patch), fleet=Fleet())
    sets = [each for each in manifests if each["kind"] == "PodCliqueSet"]
    cliques = [clique for each in sets for clique in each["spec"]["template"]["cliques"]]
    assert {c["spec"]["podSpec"]["schedulerName"] for c in cliques} == {own or "default-scheduler"}
