"""Nodes, storage, rights, further controllers and the reset between tests."""

import threading

import pytest

from e2e.support import (
    bound_pods,
    create_domain,
    events,
    job,
    pod,
    ready_pods,
    unschedulable_pods,
    wait_until,
)
from launcher.cluster.api import Api
from launcher.errors import InvalidInput
from launcher.kube import kinds
from launcher.kube.labels import CLIQUE
from launcher.kube.nodes import Node
from launcher.kube.objects import dig, labels_of, name_of
from launcher.sandbox import Controller, Sandbox


def claim(api, namespace, storage_class, mode, name="data"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    spec["storageClassName"] = storage_class
    api.create(kinds.VOLUME_CLAIM.new(name, namespace, spec=spec))
    return lambda: api.get(kinds.VOLUME_CLAIM, name, namespace)["status"]["phase"]


def test_a_rack_is_gb200_trays_and_plain_nodes_have_no_channel(sandbox, api):
    trays = sandbox.add_rack("a", 2, taints=["team=red"]) + sandbox.add_rack("a", 1)
    [plain] = sandbox.add_nodes("hgx")
    tray, other = (Node.parse(api.get(kinds.NODE, name)) for name in (trays[0], plain))

    assert trays == sandbox.nodes("a") == ["a-01", "a-02", "a-03"]
    assert (tray.gpus, tray.labels[CLIQUE], tray.labels["kubernetes.io/arch"]) == (4, "a", "arm64")
    assert [*map(str, tray.taints)] == ["nvidia.com/gpu=present:NoSchedule", "team=red:NoSchedule"]
    assert other.gpus == 8 and CLIQUE not in other.labels
    assert [each["spec"]["nodeName"] for each in api.list(kinds.RESOURCE_SLICE)] == trays


def test_filled_and_cordoned_nodes_take_no_pods(sandbox, api, namespace):
    first, last = sandbox.add_rack("a", 2)
    assert sandbox.fill_rack("a", 1) == [last]
    with pytest.raises(InvalidInput, match="1 are free"):
        sandbox.fill_rack("a", 2)
    sandbox.cordon(first)
    api.create(pod("one", namespace))
    wait_until(lambda: unschedulable_pods(api, namespace))

    sandbox.free_rack("a")
    assert wait_until(lambda: bound_pods(api, namespace))[0]["spec"]["nodeName"] == last


def test_an_immediate_claim_waits_for_the_provisioner(sandbox, api, namespace):
    stall = sandbox.stall_provisioner()
    phase = claim(api, namespace, None, "ReadWriteMany")
    wait_until(lambda: events(api, namespace, "Provisioning"))
    # The provisioner takes one claim at a time, so it is done with the first.
    claim(api, namespace, None, "ReadWriteMany", name="later")
    wait_until(lambda: len(events(api, namespace, "Provisioning")) == 2)
    assert phase() == "Pending"
    assert namespace not in [
        v["spec"]["claimRef"]["namespace"] for v in api.list(kinds.PERSISTENT_VOLUME)
    ]
    sandbox.clear(stall)
    wait_until(lambda: phase() == "Bound")


def test_an_on_demand_disk_is_made_in_the_zone_of_its_first_pod(sandbox, api, namespace):
    sandbox.add_rack("a", 1, zone="zone-b")
    claim(api, namespace, "zonal-on-demand", "ReadWriteOnce")
    wait_until(lambda: events(api, namespace, "WaitForFirstConsumer"))
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    api.create(pod("one", namespace, volumes=[volume]))
    wait_until(lambda: ready_pods(api, namespace))
    name = api.get(kinds.VOLUME_CLAIM, "data", namespace)["spec"]["volumeName"]
    assert "zone-b" in str(api.get(kinds.PERSISTENT_VOLUME, name)["spec"]["nodeAffinity"])


def test_a_disk_cannot_be_shared(api, namespace):
    phase = claim(api, namespace, "zonal", "ReadWriteMany")
    wait_until(lambda: events(api, namespace, "ProvisioningFailed"))
    assert phase() == "Pending"


def test_a_service_account_has_only_its_own_rights(sandbox, api, namespace):
    limited = Api(sandbox.kubeconfig_for("robot", namespace))
    assert limited.namespace == namespace
    assert api.may("list", kinds.NODE, None) and not limited.may("list", kinds.NODE, None)


def test_a_controller_of_ones_own_is_retried_and_ends_on_reset(sandbox, api, namespace):
    class Stamper(Controller):
        attempts = 0

        def setup(self):
            self.secrets = self.watch(kinds.SECRET)

        def reconcile(self, key):
            secret = self.secrets.get(key)
            if secret and key.startswith(f"{namespace}/"):
                self.attempts += 1
                assert self.attempts > 1, "a deliberate first failure"
                patch = {"metadata": {"labels": self.options}}
                self.api.patch(kinds.SECRET, name_of(secret), namespace, patch)

    sandbox.run(Stamper(api, {"seen": "yes"}))
    api.create(kinds.SECRET.new("early", namespace))
    wait_until(lambda: labels_of(api.get(kinds.SECRET, "early", namespace)) == {"seen": "yes"})
    [worker] = [thread for thread in threading.enumerate() if thread.name == "Stamper"]
    sandbox.reset()
    assert not worker.is_alive()


@pytest.mark.crds("coscheduling")
def test_marked_crds_are_served_until_a_reset_without_them(sandbox, api):
    group = kinds.Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup")
    assert group in api.served()
    sandbox.reset()
    assert group not in api.served()


def test_nothing_of_one_test_can_touch_the_next(session_sandbox, sandbox, api, new_namespace):
    old = new_namespace()
    sandbox.add_rack("a", 2)
    create_domain(api, "domain", old, 2)
    api.create(job("greedy", old, 4, domain="domain"))
    wait_until(lambda: len(ready_pods(api, old)) == 2)
    sandbox.lose_node("a-01")
    sandbox.cordon("cpu-1")
    Sandbox.attach(sandbox.kubeconfig).fail_pull("*")

    session_sandbox.sweep({})
    sandbox.reset()

    assert sandbox.nodes() == ["cpu-1", "cpu-2", "cpu-3"]
    assert not dig(api.get(kinds.NODE, "cpu-1"), "spec", "unschedulable")
    new = new_namespace()
    sandbox.add_rack("a", 2)
    create_domain(api, "domain", new, 2)
    api.create(job("next", new, 2, domain="domain"))
    wait_until(lambda: len(ready_pods(api, new)) == 2)
