"""A running container's startup, readiness and liveness probes."""

import contextlib
import http.client
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from launcher.kube.kinds import Obj
from launcher.sandbox.network.router import Attachment
from launcher.sandbox.simulators.execution import Process

_REDIAL_SECONDS = 0.2


class Probes:
    """Each runs in a thread of its own, and calls `wake` when there is news."""

    def __init__(
        self, container: Obj, process: Process, network: Attachment, wake: Callable[[], None]
    ) -> None:
        self.started = "startupProbe" not in container
        self.fatal: str | None = None
        """The kind of probe, startup or liveness, for which the container must be killed."""
        self.failures: deque[str] = deque(maxlen=8)
        self._passing = "readinessProbe" not in container
        self._container, self._process, self._network = container, process, network
        self._wake = wake
        self._began = time.monotonic()
        self._ended = threading.Event()
        if self.started:
            self._begin(self._readiness, self._liveness)
        else:
            self._begin(self._startup)

    @property
    def ready(self) -> bool:
        return self.started and self._passing

    def stop(self) -> None:
        self._ended.set()

    def _begin(self, *watchers: Callable[[], None]) -> None:
        for watcher in watchers:
            threading.Thread(target=watcher, daemon=True).start()

    def _startup(self) -> None:
        for passed in self._verdicts("startup"):
            if passed:
                self.started = True
                self._begin(self._readiness, self._liveness)
            else:
                self.fatal = "startup"
            self._wake()
            return

    def _readiness(self) -> None:
        for passed in self._verdicts("readiness"):
            if passed != self._passing:
                self._passing = passed
                self._wake()

    def _liveness(self) -> None:
        if not all(self._verdicts("liveness")):
            self.fatal = "liveness"
            self._wake()

    def _verdicts(self, kind: str) -> Iterator[bool]:
        """Each result that has come as many times in a row as its threshold asks."""
        if not (probe := self._container.get(f"{kind}Probe")):
            return
        due = max(self._began + probe.get("initialDelaySeconds", 0), time.monotonic())
        streak, last, has_answered = 0, None, False
        while not self._ended.wait(due - time.monotonic()):
            due = max(due + probe["periodSeconds"], time.monotonic())
            failure = self._try(probe)
            # A container cannot notice a refused connection, so retry until its port first
            # opens, or the period ends. A start then need not wait for the next period.
            while isinstance(failure, ConnectionRefusedError) and not has_answered:
                if time.monotonic() >= due or self._ended.wait(_REDIAL_SECONDS):
                    break
                failure = self._try(probe)
                if not isinstance(failure, ConnectionRefusedError):
                    due = time.monotonic() + probe["periodSeconds"]
            has_answered = has_answered or not isinstance(failure, ConnectionRefusedError)
            if self._ended.is_set():
                return
            passed = failure is None
            streak, last = streak + 1 if passed == last else 1, passed
            if not passed:
                self.failures.append(f"{kind.title()} probe failed: {failure}".strip())
                self._wake()
            if streak >= probe["successThreshold" if passed else "failureThreshold"]:
                yield passed

    def _try(self, probe: Obj) -> Exception | str | None:
        """What went wrong, if anything."""
        seconds = probe["timeoutSeconds"]
        try:
            if "exec" in probe:
                code, output = self._process.run_beside(probe["exec"]["command"], seconds)
                return output[:1024].decode(errors="replace") if code else None
            if "httpGet" in probe:
                return self._get(probe["httpGet"], seconds)
            port = self._port(probe.get("tcpSocket") or probe["grpc"])
            self._network.router.dial(self._network.address, port, seconds).close()
        except (OSError, ValueError, http.client.HTTPException) as error:
            return error
        return None

    def _get(self, action: Obj, seconds: float) -> str | None:
        address, port = self._network.address, self._port(action)
        headers = {each["name"]: each["value"] for each in action.get("httpHeaders") or ()}
        with contextlib.closing(http.client.HTTPConnection(address, port)) as connection:
            connection.sock = self._network.router.dial(address, port, seconds)
            if action["scheme"] == "HTTPS":
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # as a kubelet does
                connection.sock = tls.wrap_socket(connection.sock)
            path = "/" + action["path"].removeprefix("/")
            connection.request("GET", path, headers={"User-Agent": "kube-probe/1.34", **headers})
            with connection.getresponse() as response:
                status = response.status
                with contextlib.suppress(OSError, http.client.HTTPException):
                    response.read(10 << 10)
        return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"

    def _port(self, action: Obj) -> int:
        named = {p.get("name"): p["containerPort"] for p in self._container.get("ports") or ()}
        return int(named.get(action["port"]) or action["port"])
