"""A launch, a fleet and a clock to feed to `reconcile`. The test says what becomes of the pods."""

from dataclasses import replace

from launcher.integrations import stack_for
from launcher.kube import kinds, labels
from launcher.kube.nodes import Node
from launcher.kube.objects import format_time, labels_of, merge
from launcher.kube.pods import PodInfo
from launcher.kube.snapshot import Snapshot
from launcher.plan.cluster_info import ClusterInfo, DraDriver
from launcher.plan.revision import compile_workload
from launcher.reconcile.prepare import prepare
from launcher.reconcile.reconciler import reconcile
from launcher.render import objects
from launcher.render.stack import Ranks
from launcher.sandbox import hardware

T0 = 1_800_000_000


def parsed(node):
    return Node.parse(merge(node, {"status": {"allocatable": node["status"]["capacity"]}}))


def rack(name, size, first=1, **options):
    trays = (hardware.tray(f"{name}-{n}", name, **options) for n in range(first, first + size))
    return {node.name: node for node in map(parsed, trays)}


def survey(nodes, mode="elastic", **fields):
    snapshot = Snapshot("ns", nodes=nodes, occupants=())
    return ClusterInfo(snapshot, (kinds.COMPUTE_DOMAIN,), DraDriver(mode, "it is so"), **fields)


class World:
    def __init__(self, workload, nodes, mode="elastic", **choices):
        self.launch = prepare(workload, workload.name, survey(nodes, mode))[0]
        self.launch.revision = compile_workload(workload, replace(self.launch.choices, **choices))
        self.nodes, self.pods, self.others, self.now = dict(nodes), [], [], T0

    def step(self, seconds=0):
        """One decision. Domains exist at once, and the pods of earlier attempts are gone."""
        self.now += seconds
        made = [domain | {"status": {}} for domain in objects.domains(self.launch)]
        snapshot = Snapshot(
            "ns",
            pods=self.pods,
            objects={kinds.COMPUTE_DOMAIN: made},
            nodes=self.nodes,
            occupants=[each for each in map(PodInfo.parse, self.others) if each],
        )
        self.launch = reconcile(self.launch, snapshot, self.now).state
        self.pods = [pod for name in self.launch.replicas for pod in self.pods_of(name)]

    def settle(self, seconds=0):
        """Decide until nothing changes, making the pods that are called for."""
        self.now += seconds
        for _ in range(20):
            before = self.launch
            self.step()
            for name, replica in self.launch.replicas.items():
                if replica.has_pods and not self.pods_of(name):
                    self.create(name)
            if self.launch == before:
                return
        raise AssertionError("it does not settle")

    def serve(self):
        """Run every pod on the first empty node of its rack."""
        for _ in range(2):  # scaled gangs follow the base gang
            self.settle()
            self.now += 1
            for pod in (pod for pod in self.pods if "nodeName" not in pod["spec"]):
                taken = {each["spec"].get("nodeName") for each in self.pods}
                free = (n for n in self.nodes.values() if n.name not in taken and n.in_service)
                self.run(pod, next(n.name for n in free if n.selected_by(pod["spec"])))
        self.settle(1)
        assert all(gang.served for gang in self.launch.gangs.values())

    def template(self, name):
        launch, replica = self.launch, self.launch.replicas[name]
        view = objects.gang_view(
            launch,
            stack_for(launch.choices),
            launch.gangs[replica.gang],
            [replica],
            standalone=True,
        )
        return view.template(replica, Ranks("leader"))

    def create(self, name):
        """Pending pods, in place of any that the replica has."""
        replica, old = self.launch.replicas[name], self.pods_of(name)
        self.pods = [pod for pod in self.pods if pod not in old]
        for rank in range(self.launch.roles[replica.role].pods):
            own = {"name": f"{name}-{rank}", "namespace": "ns"}
            own["creationTimestamp"] = format_time(self.now)
            self.pods.append(
                merge(self.template(name), {"apiVersion": "v1", "kind": "Pod", "metadata": own})
            )

    def run(self, pod, node, ready=True):
        pod["spec"] = pod["spec"] | {"nodeName": node}
        since = {"lastTransitionTime": format_time(self.now)}
        conditions = [{"type": "Ready", "status": str(ready), **since}]
        pod["status"] = pod.get("status", {}) | {"phase": "Running", "conditions": conditions}

    def pods_of(self, name):
        replica = self.launch.replicas[name]
        wanted = {labels.ROLE: replica.role, labels.REPLICA: str(replica.index)}
        wanted[labels.ATTEMPT] = str(replica.attempt)
        return [pod for pod in self.pods if wanted.items() <= labels_of(pod).items()]

    def cordon(self, *names):
        self.nodes |= {name: replace(self.nodes[name], cordoned=True) for name in names}

    def each(self, field):
        return {name: getattr(replica, field) for name, replica in self.launch.replicas.items()}
