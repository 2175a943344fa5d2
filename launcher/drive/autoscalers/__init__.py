"""The ways of asking an autoscaler for nodes."""

from __future__ import annotations

from launcher.drive.autoscalers.placeholders import Placeholders
from launcher.drive.autoscalers.provisioning_request import ProvisioningRequests
from launcher.drive.autoscalers.route import Route

ROUTES: dict[str, Route] = {route.name: route for route in (ProvisioningRequests(), Placeholders())}
"""In order of preference."""
