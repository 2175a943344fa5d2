import pytest

from e2e.diagnosis.observer import Observer
from e2e.support import wait_until
from launcher.kube import kinds


@pytest.fixture
def admin(sandbox, namespace):
    return Observer(sandbox.kubeconfig, namespace)


@pytest.fixture
def tenant(sandbox, api, namespace):
    """`tenant("pods", "events")` may only get and list those, and only in the namespace."""

    def make(*resources):
        name = f"tenant-{'-'.join(resources) or 'all'}".replace("/", "-")
        rule = {"apiGroups": ["*"], "resources": list(resources or "*"), "verbs": ["get", "list"]}
        api.create(kinds.ROLE.new(name, namespace, rules=[rule]))
        api.create(
            kinds.ROLE_BINDING.new(
                name,
                namespace,
                roleRef={"apiGroup": kinds.ROLE.group, "kind": "Role", "name": name},
                subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            )
        )
        observer = Observer(sandbox.kubeconfig_for(name, namespace), namespace)
        granted = kinds.Kind("v1", "Any", (resources or ("pods",))[0])
        wait_until(lambda: observer.may("list", granted, namespace))
        return observer

    return make
