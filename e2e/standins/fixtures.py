"""The `stacks` fixture."""

import pytest

from e2e.standins.stacks import Stacks
from launcher.cluster.api import Api


@pytest.fixture(scope="module")
def module_stacks(sandbox):
    stacks = Stacks(Api(sandbox.kubeconfig, manager="standins"))
    yield stacks
    stacks.close()


@pytest.fixture
def stacks(module_stacks):
    """`stacks.use(Lws(), Volcano())` runs them until the test ends. Their CRDs last the module."""
    yield module_stacks
    module_stacks.stop()
