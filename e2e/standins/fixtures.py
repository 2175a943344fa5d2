"""The `stacks` fixture."""

import pytest

from e2e.standins.stacks import Stacks
from e2e.standins.webhooks import WebhookServer
from launcher.cluster.api import Api

_LAST_CRDS = pytest.StashKey[list]()


def kept_crds(request):
    """Large CRDs are slow to install, so they stay from one test with `stacks` to the next."""
    last = request.config.stash.setdefault(_LAST_CRDS, [])
    if "stacks" not in request.fixturenames:
        last.clear()
    return list(last)


@pytest.fixture(scope="session")
def webhook_server():
    server = WebhookServer()
    yield server
    server.close()


@pytest.fixture
def stacks(request, sandbox, webhook_server):
    """`stacks.use(Lws(), Volcano())` runs those stand-ins until the test ends."""
    stacks = Stacks(Api(sandbox.kubeconfig, manager="standins"), webhook_server, kept_crds(request))
    yield stacks
    request.config.stash[_LAST_CRDS] = list(stacks.crds.values())
    stacks.stop()
