"""The model check must not depend on the network, or on the models that a developer has cached."""

import os
import tempfile

_empty_cache = tempfile.TemporaryDirectory(prefix="launcher-hub-")
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": _empty_cache.name}


def pytest_unconfigure():
    _empty_cache.cleanup()
