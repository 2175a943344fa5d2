"""How an engine's frontend finds its workers: through Kubernetes, or an etcd of the run's own."""

from __future__ import annotations

from launcher.kube import kinds, labels
from launcher.kube.kinds import Kind, Obj
from launcher.plan.roles import ETCD_PORT
from launcher.render import names
from launcher.state.run import RunState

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


def discovery_env(state: RunState) -> dict[str, str]:
    """Nothing where an operator sets discovery up."""
    backend = state.choices.discovery
    if backend == "none":
        return {}
    env = {"DYN_NAMESPACE": f"{state.namespace}-{state.name}", "DYN_DISCOVERY_BACKEND": backend}
    if backend == "etcd":
        env["ETCD_ENDPOINTS"] = f"http://{names.etcd(state)}:{ETCD_PORT}"
    return env


def discovery_patch(state: RunState) -> Obj:
    """What a pod template needs beside the env."""
    if state.choices.discovery != "kubernetes":
        return {}
    return {"metadata": {"labels": _DISCOVERABLE}, "spec": {"serviceAccountName": _name(state)}}


def discovery_objects(state: RunState) -> list[Obj]:
    match state.choices.discovery:
        case "etcd":
            spec = _service_spec(state, {labels.ROLE: "etcd"}, "client", ETCD_PORT)
            return [kinds.SERVICE.new(names.etcd(state), spec=spec)]
        case "kubernetes":
            return _kubernetes_objects(state)
    return []


def _kubernetes_objects(state: RunState) -> list[Obj]:
    name = _name(state)
    accounts = {
        spec.get("serviceAccountName", name)
        for role in state.roles.values()
        for spec in role.pod_specs
    }
    subjects = [
        {"kind": "ServiceAccount", "name": account, "namespace": state.namespace}
        for account in sorted(accounts, key=str)
    ]
    role_ref = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": name}
    # Dynamo counts only ready endpoints, so the peers' Service, which lists all, will not do.
    spec = _service_spec(state, _DISCOVERABLE, "system", SYSTEM_PORT)
    return [
        kinds.SERVICE_ACCOUNT.new(name),
        kinds.ROLE.new(name, rules=DISCOVERY_RULES),
        kinds.ROLE_BINDING.new(name, roleRef=role_ref, subjects=subjects),
        kinds.SERVICE.new(name, metadata={"labels": _DISCOVERABLE}, spec=spec),
    ]


def _service_spec(state: RunState, selector: dict[str, str], port_name: str, port: int) -> Obj:
    return {
        "selector": {labels.KEY: state.key, **selector},
        "ports": [{"name": port_name, "port": port}],
    }


def _name(state: RunState) -> str:
    return names.fit(state.name, "discovery")
