"""Real admission webhooks, served from the test process on loopback."""

from __future__ import annotations

import base64
import contextlib
import copy
import json
import ssl
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.sandbox.pki import write_keys

CONFIGURATION = Kind("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")


class Denied(Exception):
    """Raised by a hook to refuse the request."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise Denied(message)


@dataclass(frozen=True)
class Hook:
    name: str
    """As upstream registers it: the API server quotes it in a refusal."""
    kind: Kind
    admit: Callable[[Obj, Obj | None], None]
    """Given the object and, on an update, the old one. It changes the first, or raises Denied."""
    operations: tuple[str, ...] = ("CREATE",)
    selector: Obj = field(default_factory=dict)
    """An objectSelector."""


def has_label(key: str) -> Obj:
    return {"matchExpressions": [{"key": key, "operator": "Exists"}]}


class WebhookServer:
    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}
        self.crashes: list[str] = []
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as name:
            write_keys(folder := Path(name))
            tls.load_cert_chain(folder / "server.crt", folder / "server.key")
            self._authority = base64.b64encode((folder / "ca.crt").read_bytes()).decode()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.review = self._review
        self._server.socket = tls.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def configuration(self, name: str) -> Obj:
        """What sends the API server to the present hooks, in their order."""
        port = self._server.server_address[1]
        webhooks = [
            {
                "name": hook.name,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "objectSelector": hook.selector,
                "clientConfig": {
                    "url": f"https://127.0.0.1:{port}/{hook.name}",
                    "caBundle": self._authority,
                },
                "rules": [
                    {
                        "operations": list(hook.operations),
                        "apiGroups": [hook.kind.group],
                        "apiVersions": [hook.kind.api_version.rpartition("/")[2]],
                        "resources": [hook.kind.plural],
                    }
                ],
            }
            for hook in self.hooks.values()
        ]
        return CONFIGURATION.new(name, webhooks=webhooks)

    def _review(self, name: str, request: Obj) -> Obj:
        original = request["object"]
        obj = copy.deepcopy(original)
        try:
            if hook := self.hooks.get(name):
                hook.admit(obj, request.get("oldObject"))
        except Denied as refusal:
            return {"allowed": False, "status": {"code": 403, "message": str(refusal)}}
        except Exception:
            self.crashes.append(traceback.format_exc())
            return {"allowed": False, "status": {"code": 403, "message": self.crashes[-1]}}
        changes = [
            {"op": "add", "path": f"/{key}", "value": value}
            for key, value in obj.items()
            if value != original.get(key)
        ]
        patch = base64.b64encode(json.dumps(changes).encode()).decode()
        return {"allowed": True, **({"patchType": "JSONPatch", "patch": patch} if changes else {})}


def probe(token: str) -> tuple[Hook, Obj]:
    """A hook, and an object that it marks with `data`: this shows that a configuration is live."""
    label = {"standins.test/probe": token}
    hook = Hook(
        "probe.standins.test",
        kinds.CONFIG_MAP,
        lambda obj, _: obj.update(data={"seen": "yes"}),
        selector={"matchLabels": label},
    )
    return hook, kinds.CONFIG_MAP.new("probe", "default", metadata={"labels": label})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False
    review: Callable[[str, Obj], Obj]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the API server drops idle connections
            super().handle()

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        response = self.server.review(self.path[1:].partition("?")[0], request)
        body = json.dumps(review | {"response": response | {"uid": request["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
