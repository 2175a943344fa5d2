"""How an engine's frontend finds its workers: through Kubernetes, or an etcd of the run's own."""

from __future__ import annotations

from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind, Obj
from launcher.plan.roles import ETCD_PORT
from launcher.render import names
from launcher.state.run import Launch

SYSTEM_PORT = 9090

DISCOVERY_KINDS: dict[str, tuple[Kind, ...]] = {
    "kubernetes": (kinds.SERVICE_ACCOUNT, kinds.ROLE, kinds.ROLE_BINDING, kinds.SERVICE),
    "etcd": (kinds.SERVICE,),
    "none": (),
}

_READ = ["get", "list", "watch"]
DISCOVERY_RULES: list[Obj] = [
    {"apiGroups": [""], "resources": ["endpoints", "pods"], "verbs": _READ},
    {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": _READ},
    {
        "apiGroups": [kinds.WORKER_METADATA.group],
        "resources": ["dynamoworkermetadatas"],
        "verbs": [*_READ, "create", "update", "patch", "delete"],
    },
]
"""What the pods are granted. Kubernetes lets only someone who holds these rights grant them."""

_DISCOVERABLE = {
    "nvidia.com/dynamo-discovery-backend": "kubernetes",
    "nvidia.com/dynamo-discovery-enabled": "true",
}


def discovery_env(launch: Launch) -> dict[str, str]:
    """Nothing where an operator sets discovery up."""
    backend = launch.choices.discovery
    if backend == "none":
        return {}
    env = {"DYN_NAMESPACE": f"{launch.namespace}-{launch.name}", "DYN_DISCOVERY_BACKEND": backend}
    if backend == "etcd":
        env["ETCD_ENDPOINTS"] = f"http://{names.etcd(launch)}:{ETCD_PORT}"
    return env


def discovery_patch(launch: Launch) -> Obj:
    """What a pod template needs beside the env."""
    if launch.choices.discovery != "kubernetes":
        return {}
    return {"metadata": {"labels": _DISCOVERABLE}, "spec": {"serviceAccountName": _name(launch)}}


def discovery_objects(launch: Launch) -> list[Obj]:
    match launch.choices.discovery:
        case "etcd":
            spec = _service_spec(launch, {labels.ROLE: "etcd"}, "client", ETCD_PORT)
            return [kinds.SERVICE.new(names.etcd(launch), spec=spec)]
        case "kubernetes":
            return _kubernetes_objects(launch)
    return []


def _kubernetes_objects(launch: Launch) -> list[Obj]:
    name = _name(launch)
    accounts = {
        spec.get("serviceAccountName", name)
        for shape in launch.shapes.values()
        for spec in shape.pod_specs
    }
    subjects = [
        {"kind": "ServiceAccount", "name": account, "namespace": launch.namespace}
        for account in sorted(accounts, key=str)
    ]
    role = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": name}
    # Dynamo counts only ready endpoints, so the peers' Service, which lists all, will not do.
    spec = _service_spec(launch, _DISCOVERABLE, "system", SYSTEM_PORT)
    return [
        kinds.SERVICE_ACCOUNT.new(name),
        kinds.ROLE.new(name, rules=DISCOVERY_RULES),
        kinds.ROLE_BINDING.new(name, roleRef=role, subjects=subjects),
        kinds.SERVICE.new(name, metadata={"labels": _DISCOVERABLE}, spec=spec),
    ]


def _service_spec(launch: Launch, selector: dict[str, str], port_name: str, port: int) -> Obj:
    return {
        "selector": {labels.KEY: launch.key, **selector},
        "ports": [{"name": port_name, "port": port}],
    }


def _name(launch: Launch) -> str:
    return names.fit(launch.name, "discovery")
