"""Every object of a launch, in the order it is created."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from launcher.integrations import RUNTIMES, SCHEDULERS
from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import merge
from launcher.plan.choices import Choices
from launcher.plan.roles import TRAINER
from launcher.render import names
from launcher.render.engines import DISCOVERY_KINDS, discovery_objects
from launcher.render.pods import pod_template
from launcher.render.stack import GangView, Ranks
from launcher.spec.pods import Volume
from launcher.spec.template import file_key
from launcher.spec.workloads import Disaggregated
from launcher.state.run import Gang, Launch, Replica

STANDALONE_LIMITS = (
    "Applied without launcher, these manifests start every replica at once, in the racks that are "
    "free now. Nothing checks beforehand that they fit, gives back a partly placed gang, asks for "
    "nodes, or restarts a replica, and a training job of several segments may not fail as a whole."
)


@dataclass(frozen=True)
class GangObjects:
    first: list[Obj]
    """The gang scheduler's."""
    workloads: list[Obj]


def created_kinds(choices: Choices) -> tuple[Kind, ...]:
    """What a launch with these choices may create, capacity requests and volumes aside."""
    return (
        *RUNTIMES[choices.runtime].creates(choices),
        *SCHEDULERS[choices.scheduler].creates(choices),
        *([kinds.COMPUTE_DOMAIN] if choices.nvlink != "none" else []),
        *DISCOVERY_KINDS.get(choices.discovery, ()),
        kinds.SERVICE,
        kinds.CONFIG_MAP,
    )


def labelled(launch: Launch, obj: Obj, extra: dict[str, str] | None = None) -> Obj:
    own = names.run_labels(launch) | (extra or {})
    return merge(obj, {"metadata": {"namespace": launch.namespace, "labels": own}})


def volumes_of(launch: Launch) -> dict[str, Volume]:
    """By claim; the description that has a size wins."""
    used = [volume for shape in launch.shapes.values() for volume in shape.settings.volumes]
    return {volume.claim: volume for volume in sorted(used, key=lambda v: v.size is not None)}


def volume_claims(launch: Launch) -> list[Obj]:
    claims = []
    for volume in volumes_of(launch).values():
        if volume.size:
            spec: Obj = {
                "accessModes": [volume.access_mode],
                "resources": {"requests": {"storage": volume.size}},
                **({"storageClassName": volume.storage_class} if volume.storage_class else {}),
            }
            claim = kinds.VOLUME_CLAIM.new(volume.claim, launch.namespace, spec=spec)
            # Without the run's labels, a claim is not deleted with it.
            claims.append(claim if volume.keep else labelled(launch, claim))
    return claims


def supporting(launch: Launch) -> list[Obj]:
    """Services, files and discovery."""
    ours = {labels.KEY: launch.key}
    peers = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": ours}
    objects = [kinds.SERVICE.new(names.peers(launch), spec=peers), *discovery_objects(launch)]
    if isinstance(service := launch.workload, Disaggregated):
        role = "frontend" if "frontend" in launch.shapes else "decode"
        selector = ours | {labels.ROLE: role}
        if launch.shapes[role].pods > 1:
            selector |= RUNTIMES[launch.choices.runtime].leader_labels()
        spec = {"selector": selector, "ports": [{"name": "http", "port": service.port}]}
        objects.append(kinds.SERVICE.new(names.endpoint(launch), spec=spec))
    files = {
        file_key(path, text): text
        for shape in launch.shapes.values()
        for path, text in shape.settings.files.items()
    }
    if files:
        objects.append(kinds.CONFIG_MAP.new(names.files(launch), data=files, immutable=True))
    return [labelled(launch, obj) for obj in objects]


def domains(launch: Launch) -> list[Obj]:
    def domain(name: str, nodes: int) -> Obj:
        spec = {"numNodes": nodes, "channel": {"resourceClaimTemplate": {"name": name}}}
        return labelled(launch, kinds.COMPUTE_DOMAIN.new(name, spec=spec))

    return [domain(names.domain(launch, number), nodes) for number, nodes in launch.domains.items()]


def gang_view(
    launch: Launch, gang: Gang, members: Sequence[Replica], *, standalone: bool = False
) -> GangView:
    scheduler = SCHEDULERS[launch.choices.scheduler]

    def template(replica: Replica | None, ranks: Ranks) -> Obj:
        held = replica.stage == "held" if replica else not scheduler.places_by_index(launch)
        extra = scheduler.pod_patch(view, replica, ranks)
        return pod_template(launch, gang, replica, ranks, extra, gated=held and not standalone)

    pinned_at_release = not standalone and launch.choices.placer != "affinity"
    sliced = TRAINER in launch.shapes and scheduler.places_by_index(launch)
    view = GangView(launch, gang, members, template, pinned_at_release or sliced)
    return view


def gang_objects(view: GangView) -> GangObjects:
    launch = view.launch
    if not any(replica.has_pods for replica in view.members):
        return GangObjects([], [])
    runtime, scheduler = RUNTIMES[launch.choices.runtime], SCHEDULERS[launch.choices.scheduler]
    own = {labels.GANG: view.gang.name, labels.ATTEMPT: str(view.gang.attempt)}
    return GangObjects(
        [labelled(launch, obj, own) for obj in scheduler.gang_objects(view)],
        [labelled(launch, scheduler.adapt(view, obj), own) for obj in runtime.objects(view)],
    )


def standalone(launch: Launch) -> list[Obj]:
    """Manifests that run without launcher, for a launch whose replicas are all released."""
    objects = [*volume_claims(launch), *supporting(launch), *domains(launch)]
    for name, members in launch.members().items():
        gang = gang_objects(gang_view(launch, launch.gangs[name], members, standalone=True))
        objects += [*gang.first, *gang.workloads]
    return objects
