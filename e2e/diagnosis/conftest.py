import pytest

from e2e.support import wait_until
from launcher.cluster.api import Api
from launcher.inspect import why
from launcher.kube import kinds


class Observer(Api):
    """Asks `why`, if need be as though it were `later` seconds from now."""

    def __init__(self, kubeconfig, namespace):
        super().__init__(kubeconfig)
        self.asks_in = namespace
        self.later = 0

    def now(self):
        return super().now() + self.later

    def ask(self, subject, later=0):
        self.later = later
        return why(self, self.asks_in, subject)

    def codes(self, subject, later=0):
        return [finding.code for finding in self.ask(subject, later).findings]

    def finds(self, subject, code, *words, later=0, waiting_helps=True):
        """Wait until the only finding has that code, and says all the words."""
        seen = []

        def found():
            seen[:] = self.ask(subject, later).findings
            return (
                [(f.code, f.waiting_helps) for f in seen] == [(code, waiting_helps)]
                and all(word in str(seen[0]) for word in words)
                and seen[0]
            )

        try:
            return wait_until(found, f"{code} {words}")
        except pytest.fail.Exception as failure:
            raise AssertionError(f"{failure}\nlast seen: {seen}") from None

    def finds_nothing(self, subject, later=0):
        wait_until(lambda: not self.codes(subject, later))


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
