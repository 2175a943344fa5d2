"""Looking a cluster over before a launch."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from launcher.cluster import detect
from launcher.cluster.api import Api
from launcher.cluster.cache import RunCache
from launcher.driver.pod_options import pod_options
from launcher.integrations import PROVISIONERS, RUNTIMES, SCHEDULERS
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.labels import CLIQUE, GPU_DRIVER
from launcher.plan.choices import Choices
from launcher.plan.cluster_info import ClusterInfo, DraDriver
from launcher.plan.kinds import policy_of
from launcher.render.engines import DISCOVERY_KINDS, DISCOVERY_RULES
from launcher.spec.workloads import AnyWorkload


def discover(
    api: Api, namespace: str, workload: AnyWorkload | None, cache: RunCache | None = None
) -> ClusterInfo:
    """A launch passes its own `cache`, so that the fleet is listed only once."""
    if cache is None:
        name = (workload and workload.name) or ""
        cache = RunCache(api, namespace, name, api.served(), follow=False)
    served = cache.served
    installed = [
        component
        for component in (*RUNTIMES.values(), *SCHEDULERS.values(), *PROVISIONERS.values())
        if any(kind in served for kind in component.requires)
    ]
    reads = {kind for component in installed for kind in component.reads if kind in served}

    def read(kind: Kind) -> list[Obj] | None:
        return detect.if_allowed(lambda: api.list(kind, namespace if served[kind] else None))

    with ThreadPoolExecutor(8) as pool:
        has_driver = kinds.COMPUTE_DOMAIN in served
        mode = pool.submit(detect.domain_mode, api, namespace) if has_driver else None
        listed = {kind: pool.submit(read, kind) for kind in reads}
        needed = {k for c in installed for k in c.creates(Choices()) if k in served}
        rights = {kind: pool.submit(api.may, "create", kind, namespace) for kind in needed}
        dra_nodes = pool.submit(_dra_nodes, api) if kinds.RESOURCE_SLICE in served else None
        cache.include(others=[kinds.RESOURCE_QUOTA], fleet=True)
        snapshot = cache.snapshot(workload.topology_key if workload else CLIQUE)
        autoscalers = detect.autoscalers(api, namespace, served, (snapshot.nodes or {}).values())
        objects = {
            k: found for k, future in listed.items() if (found := future.result()) is not None
        }
        engine = workload and policy_of(workload).engine
        return ClusterInfo(
            snapshot=replace(snapshot, objects={**snapshot.objects, **objects}),
            served=served,
            driver=DraDriver(*mode.result()) if mode else None,
            autoscalers=autoscalers,
            pod_options=pod_options(api, namespace, workload) if workload else {},
            dra_nodes=dra_nodes.result() if dra_nodes else (),
            forbidden=[kind for kind, allowed in rights.items() if not allowed.result()],
            may_discover=bool(engine)
            and kinds.WORKER_METADATA in served
            and all(
                pool.map(lambda right: api.may(right[0], right[1], namespace), _discovery_rights())
            ),
        )


def _dra_nodes(api: Api) -> set[str]:
    gpus = f"spec.driver={GPU_DRIVER}"
    slices = detect.if_allowed(lambda: api.list(kinds.RESOURCE_SLICE, fields=gpus)) or ()
    return {node for each in slices if (node := each["spec"].get("nodeName"))}


def _discovery_rights() -> list[tuple[str, Kind]]:
    """Kubernetes lets only someone who holds a right grant it. Each rule's last verb is tried."""
    granted = [
        (rule["verbs"][-1], Kind(f"{rule['apiGroups'][0]}/v1".lstrip("/"), plural, plural))
        for rule in DISCOVERY_RULES
        for plural in rule["resources"]
    ]
    return [*(("create", kind) for kind in DISCOVERY_KINDS["kubernetes"]), *granted]
