"""Each role cut into pods for the cluster's nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from launcher.errors import InvalidInput
from launcher.kube.kinds import Obj
from launcher.kube.objects import merge
from launcher.kube.resources import GPU, ONE, Amounts, pod_requests
from launcher.plan.choices import Choices
from launcher.spec.pods import PodSettings, Volume
from launcher.spec.template import pod_template
from launcher.spec.values import MAX_NODES, MAX_REPLICAS
from launcher.spec.workloads import AnyWorkload, Disaggregated, Role, Sized, Training

TRAINER = "trainer"
WORKER_ROLES = ("prefill", "decode", TRAINER)
MODEL_CACHE = "/model-cache"
ETCD_PORT = 2379


@dataclass(frozen=True)
class RolePlan:
    """One role. A training job has the single role `trainer`, whose replicas are its segments."""

    name: str
    replicas: int
    min_available: int
    pods: int
    """In each replica."""
    gpus: int
    """In each pod."""
    settings: PodSettings
    """The workload's and the role's, combined."""
    spec: Role | None = None
    """The role as written; None for a trainer and for the run's etcd."""
    in_rack: bool = False
    claims_channel: bool = False
    """Whether each pod claims a ComputeDomain channel, and so a node of its own."""

    def template(self, files_from: str = "") -> Obj:
        shm = self.name in WORKER_ROLES
        return pod_template(self.settings, self.gpus, files_from=files_from, shm=shm)

    def patched(self, template: Obj, *, leader: bool) -> Obj:
        template = merge(template, self.settings.pod_patch)
        return merge(template, self.spec.leader_patch) if leader and self.spec else template

    @cached_property
    def pod_specs(self) -> tuple[Obj, ...]:
        """The leader's pod spec, then the other ranks' where it differs."""
        leader, other = (self.patched(self.template(), leader=it)["spec"] for it in (True, False))
        return (leader,) if self.pods == 1 or leader == other else (leader, other)

    @cached_property
    def requests(self) -> Amounts:
        """Enough for any one of its pods."""
        each = [pod_requests(spec) for spec in self.pod_specs]
        return {name: max(r.get(name, 0) for r in each) for r in each for name in r}

    @cached_property
    def replica_requests(self) -> Amounts:
        leader, other = pod_requests(self.pod_specs[0]), pod_requests(self.pod_specs[-1])
        return {n: leader.get(n, 0) + (self.pods - 1) * other.get(n, 0) for n in leader | other}

    @property
    def replica_gpus(self) -> int:
        return self.replica_requests.get(GPU, 0) // ONE


def shapes_of(workload: AnyWorkload, choices: Choices) -> dict[str, RolePlan]:
    if isinstance(workload, Training):
        roles = [_trainer(workload, choices)]
    else:
        roles = [
            _role(workload, name, role_name, choices) for name, role_name in workload.roles.items()
        ]
        if choices.discovery == "etcd":
            roles.append(_etcd(workload))
    if (pods := sum(s.replicas * s.pods for s in roles if s.name in WORKER_ROLES)) > MAX_NODES:
        raise InvalidInput(f"{pods} worker pods is over the limit of {MAX_NODES}; split the run.")
    return {role.name: _placed(role, choices) for role in roles}


def _placed(role: RolePlan, choices: Choices) -> RolePlan:
    worker = role.name in WORKER_ROLES
    # A node has one channel, so pods that are meant to share a node claim none.
    own_node = role.gpus > 0 and (role.pods > 1 or role.gpus >= choices.node_gpus)
    return replace(
        role,
        min_available=role.replicas if choices.single_gang else role.min_available,
        in_rack=worker and choices.racked,
        claims_channel=worker
        and own_node
        and choices.nvlink != "none"
        and (choices.nvlink == "rack" or role.pods > 1),
    )


def _cut(name: str, size: Sized, node_gpus: int) -> tuple[int, int]:
    """How many pods, and the GPUs of each."""
    total = size.total_gpus
    if total is None:
        return (size.nodes, node_gpus) if size.nodes else (1, 0)
    if size.nodes:
        return size.nodes, total // size.nodes
    each = size.gpus_per_node or node_gpus
    if total <= each:
        return 1, total
    if total % each:
        low = total // each * each
        raise InvalidInput(
            f"{name}: {total} GPUs do not fill whole nodes of {each}. "
            f"Ask for {low} or {low + each}, or set `nodes` or `gpus_per_node`."
        )
    return total // each, each


def _role(workload: Disaggregated, name: str, role: Role, choices: Choices) -> RolePlan:
    pods, gpus = _cut(name, role, choices.node_gpus)
    try:
        role.tensor_parallel(pods * gpus)
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}.") from None
    shared: PodSettings = workload
    if name == "frontend" and workload.engine:
        # An engine's frontend is another program: the workers' flags and probes would break it.
        unset = dict.fromkeys(("command", "startup_probe", "readiness_probe", "liveness_probe"))
        shared = workload.model_copy(update={**unset, "args": [], "resources": {}})
    settings = shared.under(role)
    if workload.model_cache:
        cache = PodSettings(env={"HF_HOME": MODEL_CACHE})
        if all(volume.mount != MODEL_CACHE for volume in settings.volumes):
            cache = cache.under(
                PodSettings(volumes=[Volume(claim=workload.model_cache, mount=MODEL_CACHE)])
            )
        settings = cache.under(settings)
    base = min(1 if role.min_available is None else role.min_available, role.replicas)
    return RolePlan(name, role.replicas, base, pods, gpus, settings, role)


def _trainer(job: Training, choices: Choices) -> RolePlan:
    nodes, gpus = _cut("the job", job, choices.node_gpus)
    segment = job.segment
    if segment is None:
        whole = job.placement == "one-rack" or not choices.racked
        most = choices.rack_size * (max(choices.node_gpus // gpus, 1) if gpus else nodes)
        if choices.nvlink != "none":
            most = choices.rack_size
        cuts = (size for size in range(min(nodes, most), 0, -1) if nodes % size == 0)
        segment = nodes if whole else next(cuts)
    if nodes % segment:
        raise InvalidInput(f"{nodes} nodes do not divide into segments of {segment}.")
    if (count := nodes // segment) > MAX_REPLICAS:
        raise InvalidInput(
            f"{count} segments is over the limit of {MAX_REPLICAS}; raise `segment`."
        )
    return RolePlan(TRAINER, count, count, segment, gpus, PodSettings().under(job))


def _etcd(workload: Disaggregated) -> RolePlan:
    url = f"http://0.0.0.0:{ETCD_PORT}"
    scratch = {
        "volumes": [{"name": "data", "emptyDir": {}}],
        "containers": [{"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    }
    settings = PodSettings(
        image=workload.etcd_image,
        command=["etcd", "--data-dir=/data/etcd", f"--listen-client-urls={url}"],
        args=[f"--advertise-client-urls={url}"],
        resources={"cpu": "500m", "memory": "512Mi"},
        readiness_probe={"httpGet": {"path": "/health", "port": ETCD_PORT}, "periodSeconds": 2},
        tolerations=workload.tolerations,
        labels=workload.labels,
        annotations=workload.annotations,
        priority_class=workload.priority_class,
        service_account=workload.service_account,
        pull_secrets=workload.pull_secrets,
        pod_patch={"spec": scratch},
    )
    return RolePlan("etcd", 1, 1, 1, 0, settings)
