"""The finished pod template of one replica: settings, engine, env, placement and patches."""

from __future__ import annotations

from launcher.kube import labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import merge
from launcher.plan.roles import TRAINER, WORKER_ROLES, Shape
from launcher.render import names
from launcher.render.devices import device_patch
from launcher.render.engines import (
    as_rank_0,
    cache_patch,
    engine_template,
    with_download,
    with_multinode_flags,
)
from launcher.render.placement import CHANNEL, placed, tenant
from launcher.render.ranks import rank_env, with_computed_rank, with_computed_segment
from launcher.render.stack import Ranks
from launcher.spec.template import CONTAINER, main_container
from launcher.state.run import Gang, Launch, Replica

RENDEZVOUS_PORT = 29500
# torchrun's own 15 minutes would fail the attempt when one node is slow to pull its image.
_RENDEZVOUS_SECONDS = 3600

_PROBES = {
    "startupProbe": "startup_probe",
    "readinessProbe": "readiness_probe",
    "livenessProbe": "liveness_probe",
}
_KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def pod_template(
    launch: Launch, gang: Gang, replica: Replica | None, ranks: Ranks, extra: Obj, *, gated: bool
) -> Obj:
    """`replica` is None for all the segments of a training job; `extra` is the scheduler's part."""
    shape = launch.shapes[replica.role if replica else TRAINER]
    template = _role_template(launch, shape, ranks)
    template = _with_env_everywhere(template, _env(launch, shape, gang, replica, ranks))
    template = merge(merge(template, extra), _identity(launch, shape, gang, replica))
    template = placed(template, launch, shape, replica)

    seat = (replica or launch.replicas[f"{TRAINER}-0"]).seat
    if seat and seat.domain:
        claim = {"name": CHANNEL, "resourceClaimTemplateName": names.domain(launch, seat.domain)}
        user = {"name": CONTAINER, "resources": {"claims": [{"name": CHANNEL}]}}
        template = merge(template, {"spec": {"resourceClaims": [claim], "containers": [user]}})
    rendering = launch.choices.rendering
    if gated:
        template = merge(template, {"spec": {"schedulingGates": [{"name": labels.GATE}]}})
    elif replica is None:
        return with_computed_segment(template, shape.pods, rendering)
    return with_computed_rank(template, ranks, rendering, training=shape.role == TRAINER)


def command_words(launch: Launch, role: str) -> list[str]:
    """Rank 0's command and arguments, after the user's `args` and patches; `$(NAME)` is unexpanded.

    It needs no seats. Without a `command` or an engine, the image's entry point is left out.
    """
    adds_flags = launch.choices.runtime == "dynamo"  # its operator adds the multi-node flags
    ranks = Ranks("$(LAUNCHER_LEADER_ADDR)", engine_flags=not adds_flags)
    main = main_container(_role_template(launch, launch.shapes[role], ranks))
    return as_rank_0([*main.get("command", ()), *main.get("args", ())])


def _role_template(launch: Launch, shape: Shape, ranks: Ranks) -> Obj:
    main = {"name": CONTAINER}
    template: Obj = {"metadata": {"annotations": _KEEP_NODE}, "spec": {"containers": [main]}}
    current = launch.choices.rendering >= 2
    if current:
        template = merge(template, device_patch(shape, launch.choices))
        template = merge(template, cache_patch(launch, shape))
    template = _with_settings(template, launch, shape, ranks)
    template = _for_engine(shape.patched(template, leader=ranks.leader), launch, shape, ranks)
    return with_download(template, launch, shape) if current else template


def _with_settings(template: Obj, launch: Launch, shape: Shape, ranks: Ranks) -> Obj:
    """The engine's defaults, then the user's settings over them."""
    template = merge(template, engine_template(launch, shape, ranks))
    settings = shape.template(names.files(launch))
    engine_args = main_container(template).get("args", [])
    changes: Obj = {"name": CONTAINER}
    changes |= {k: None for k, name in _PROBES.items() if getattr(shape.settings, name) is not None}
    template = merge(merge(template, {"spec": {"containers": [changes]}}), settings)
    changes = {"name": CONTAINER, "args": [*engine_args, *shape.settings.args] or None}
    return merge(template, {"spec": {"containers": [changes]}})


def _for_engine(template: Obj, launch: Launch, shape: Shape, ranks: Ranks) -> Obj:
    if not ranks.leader and getattr(launch.workload, "engine", None):
        # Only rank 0 of an engine answers probes.
        unprobed = {"name": CONTAINER, **dict.fromkeys(_PROBES)}
        template = merge(template, {"spec": {"containers": [unprobed]}})
    return with_multinode_flags(template, launch, shape, ranks)


def _with_env_everywhere(template: Obj, env: list[Obj]) -> Obj:
    """Ours comes first, in sidecars and init containers too, so that `$(NAME)` can use it."""
    spec = dict(template["spec"])
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [c | merge({"env": env}, {"env": c.get("env", [])}) for c in spec[key]]
    return template | {"spec": spec}


def _env(
    launch: Launch, shape: Shape, gang: Gang, replica: Replica | None, ranks: Ranks
) -> list[Obj]:
    training = shape.role == TRAINER
    nodes = shape.pods * (shape.replicas if training else 1)
    # Without a replica, the label is put on each pod as its gate is lifted.
    label = {"valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{labels.REPLICA}']"}}}
    index = {"value": str(replica.index)} if replica else label
    values = {
        "LAUNCHER_ROLE": shape.role,
        "LAUNCHER_NUM_NODES": nodes,
        "LAUNCHER_LEADER_ADDR": ranks.leader_address,
        "LAUNCHER_GPUS_PER_NODE": shape.gpus,
        "LAUNCHER_ATTEMPT": (replica or gang).attempt,
        "LAUNCHER_REPLICA" if training else "LAUNCHER_SEGMENT": 0,
    }
    if training:
        values |= {
            "PET_NNODES": nodes,
            "PET_NPROC_PER_NODE": max(shape.gpus, 1),
            "PET_MASTER_ADDR": ranks.leader_address,
            "PET_MASTER_PORT": RENDEZVOUS_PORT,
        }
        if launch.choices.rendering >= 2:
            values["PET_RDZV_CONF"] = f"timeout={_RENDEZVOUS_SECONDS}"
    return [
        *({"name": name, "value": str(value)} for name, value in values.items()),
        {"name": "LAUNCHER_SEGMENT" if training else "LAUNCHER_REPLICA", **index},
        *rank_env(ranks, training=training),
    ]


def _identity(launch: Launch, shape: Shape, gang: Gang, replica: Replica | None) -> Obj:
    own = names.run_labels(launch) | {labels.ROLE: shape.role, labels.GANG: gang.name}
    own |= names.replica_labels(launch, replica) if replica else {labels.ATTEMPT: str(gang.attempt)}
    annotations = {labels.SUBMITTED: f"{launch.submitted:.3f}"} if launch.submitted else {}
    if replica and replica.seat and replica.seat.group:
        own[labels.GROUP] = str(replica.seat.group)
    if shape.role in WORKER_ROLES:
        own[labels.TENANT] = tenant(launch, replica)
        if shape.in_rack and launch.workload.exclusive == "everyone":
            annotations[labels.EXCLUSIVE] = launch.workload.topology_key
    return {"metadata": {"labels": own, "annotations": annotations}}
