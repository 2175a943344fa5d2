"""LeaderWorkerSet."""

from __future__ import annotations

from launcher.integrations.lws.kinds import LWS_EXCLUSIVE, LWS_WORKER_INDEX
from launcher.manifests.layout import After, Gang, Group, Layout, Variables, read_part, role_named

_PREFIX = "leaderworkerset.sigs.k8s.io/"
# A StatefulSet's pods carry `<name>-<hash of up to 10>` as a label.
_STATEFUL_SET_LIMIT = 52

_VARIABLES = Variables(
    renamed={
        "LWS_LEADER_ADDRESS": "LAUNCHER_LEADER_ADDR",
        "LWS_GROUP_SIZE": "LAUNCHER_NUM_NODES",
        "LWS_WORKER_INDEX": "LAUNCHER_NODE_RANK",
    },
    fields={
        LWS_WORKER_INDEX: "LAUNCHER_NODE_RANK",
        _PREFIX + "group-index": "LAUNCHER_REPLICA",
        _PREFIX + "size": "LAUNCHER_NUM_NODES",
    },
)


def read(layout: Layout) -> None:
    spec = layout.top["spec"]
    templates = spec["leaderWorkerTemplate"]
    size, replicas = templates["size"].count(1, least=1), spec["replicas"].count(1)

    worker, leader = templates["workerTemplate"], templates["leaderTemplate"]
    others = read_part("worker", size - 1, worker["metadata"], worker["spec"])
    template = leader or worker
    first = read_part("leader", 1, template["metadata"], template["spec"])
    if leader and size == 1:
        worker.drop("a group of one pod has no workers")
    parts = [first, others] if size > 1 else [first]
    group = Group(layout.name, templates["size"], parts, replicas, role_named(layout.name))
    group.variables = {part.name: _VARIABLES for part in parts}
    layout.groups.append(group)

    if (policy := spec["startupPolicy"]).text() == "LeaderReady":
        others.created_after.append(After("leader", "ready", "startupPolicy: LeaderReady", policy))
        policy.drop("all the pods of a replica start together")
        if size > 1 and "readinessProbe" in first.main and "LWS_GROUP_SIZE" in str(first.main):
            because = "it has a readiness probe, and its command waits for LWS_GROUP_SIZE pods"
            first.started_after.append(After("worker", "scheduled", because, first.spec))
    elif first.template["spec"].get("schedulerName") == "volcano":
        setting = "the minimum that LWS gives Volcano"
        layout.gangs.append(Gang(size, parts, setting, templates["size"]))
    exclusive = layout.top.at("metadata", "annotations", LWS_EXCLUSIVE)
    if key := exclusive.text():
        group.together = key
        layout.fields |= {"topology_key": key, "exclusive": "everyone"}
        others.created_after.append(After("leader", "scheduled", "exclusive-topology", exclusive))
    templates["restartPolicy"].drop("a replica always restarts as a whole")
    if (claims := templates["volumeClaimTemplates"]).items():
        layout.refuse(
            claims, "a volume claim for each pod", "Use an `ephemeral` volume or one shared claim."
        )
    longest = f"{layout.name}-{max(replicas - 1, 0)}" if size > 1 else layout.name
    layout.limit_name("StatefulSet name", longest, _STATEFUL_SET_LIMIT)
