"""The API server's verbs, on plain dicts."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal
from urllib.parse import quote, urlencode

import tenacity
import urllib3

from launcher.cluster import failures
from launcher.cluster.credentials import Credentials
from launcher.cluster.failures import ApiError
from launcher.cluster.throttle import Throttle
from launcher.kube import kinds
from launcher.kube.kinds import Kind, Obj
from launcher.kube.objects import dig, name_of

Query = Mapping[str, str | int | None]
PatchType = Literal["merge", "strategic", "json", "apply"]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}
_PAGE = 500
_CONNECT_SECONDS = 10.0
_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=3)


class Api:
    """A connection to one cluster, safe to share between threads.

    Passing faults (429, 5xx, a broken connection) are retried for `patience` seconds. A retried
    write may already have happened, so callers must be ready for a 409.
    """

    request_seconds = 30.0
    watch_seconds = 120
    """How long one watch request lasts, and so how long a half-open one can go unnoticed."""
    patience = 30.0

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        rate: float | None = None,
        manager: str = "launcher",
    ) -> None:
        self._credentials = Credentials(kubeconfig, context)
        given = {"kubeconfig": kubeconfig, "context": context}
        self.flags = tuple(f"--{name}={value}" for name, value in given.items() if value)
        """What a printed command needs to reach this cluster."""
        self._throttle = Throttle(rate)
        self._manager = manager
        self._server_minus_monotonic: float | None = None

    @property
    def namespace(self) -> str:
        """The kubeconfig context's namespace, or the pod's."""
        return self._credentials.namespace

    def now(self) -> float:
        """The API server's time, so that a wrong local clock cannot expire anything."""
        if self._server_minus_monotonic is None:
            return time.time()
        return time.monotonic() + self._server_minus_monotonic

    def get(self, kind: Kind, name: str, namespace: str | None = None) -> Obj | None:
        """The object, or None if there is none."""
        return self._unless_missing("GET", path_of(kind, namespace, name))

    def list(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Obj]:
        pages = self.pages(kind, namespace, labels=labels, fields=fields)
        return [item for page in pages for item in page["items"]]

    def pages(
        self, kind: Kind, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Iterator[Obj]:
        query: Query = {"labelSelector": labels, "fieldSelector": fields, "limit": _PAGE}
        token = None
        while True:
            page = self.request("GET", path_of(kind, namespace), query={**query, "continue": token})
            page["items"] = page.get("items") or []
            for item in page["items"]:
                item["apiVersion"], item["kind"] = kind.api_version, kind.name
            yield page
            if not (token := page["metadata"].get("continue")):
                return

    def create(self, obj: Obj, *, dry_run: bool = False, subresource: str = "") -> Obj:
        """Create the object; an unknown field is an error. `subresource` posts to a pod's."""
        namespace = obj["metadata"].get("namespace")
        if subresource:
            path = f"{path_of(kinds.POD, namespace, name_of(obj))}/{subresource}"
        else:
            path = path_of(Kind.of(obj), namespace)
        query = {"fieldValidation": "Strict", "dryRun": "All" if dry_run else None}
        return self.request("POST", path, obj, query=query)

    def patch(
        self,
        kind: Kind,
        name: str,
        namespace: str | None,
        body: Any,
        *,
        how: PatchType = "merge",
        subresource: str = "",
    ) -> Obj:
        path = path_of(kind, namespace, name) + (f"/{subresource}" if subresource else "")
        query = {"force": "true" if how == "apply" else None}
        return self.request("PATCH", path, body, query=query, content_type=_PATCH_TYPES[how])

    def apply(self, obj: Obj) -> Obj:
        """Create or update by server-side apply."""
        namespace = obj["metadata"].get("namespace")
        return self.patch(Kind.of(obj), name_of(obj), namespace, obj, how="apply")

    def delete(
        self,
        obj: Obj,
        *,
        grace: int | None = None,
        propagation: str = "Background",
        if_unchanged: bool = False,
    ) -> None:
        """Delete this very object: never a newer one of the same name. Gone already is fine."""
        metadata = obj["metadata"]
        options: Obj = {"propagationPolicy": propagation, "gracePeriodSeconds": grace}
        version = metadata.get("resourceVersion") if if_unchanged else None
        options["preconditions"] = {"uid": metadata.get("uid"), "resourceVersion": version}
        path = path_of(Kind.of(obj), metadata.get("namespace"), metadata["name"])
        try:
            self.request("DELETE", path, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def may(self, verb: str, kind: Kind, namespace: str | None, subresource: str = "") -> bool:
        attributes = {"verb": verb, "group": kind.group, "resource": kind.plural}
        attributes |= {"namespace": namespace or "", "subresource": subresource}
        review = kinds.ACCESS_REVIEW.new("", spec={"resourceAttributes": attributes})
        return bool(self.create(review)["status"]["allowed"])

    def served(self) -> dict[Kind, bool]:
        """Every kind that the cluster serves, in every version, and whether it is namespaced."""
        accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        found = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, accept=accept).get("items") or ():
                for version in group["versions"]:
                    api_version = f"{group['metadata'].get('name', '')}/{version['version']}"
                    for resource in version.get("resources") or ():
                        if name := (resource.get("responseKind") or {}).get("kind"):
                            kind = Kind(api_version.lstrip("/"), name, resource["resource"])
                            found[kind] = resource["scope"] == "Namespaced"
        return found

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Obj:
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        headers = {"Content-Type": content_type, "Accept": accept}

        def once() -> Obj:
            if method != "GET":
                self._throttle.wait()
            response = self._send(method, path, query, headers, data, self.request_seconds)
            try:
                parsed: Obj = json.loads(response.data)
            except ValueError as error:
                raise failures.from_transport(error, self._credentials.host) from None
            return parsed

        def may_pass(error: BaseException) -> bool:
            if not isinstance(error, ApiError):
                return False
            # With no version of ours at stake, a conflict is the server's own race.
            raced = error.status == 409 and "has been modified" in str(error)
            return error.retryable or (raced and not dig(body, "metadata", "resourceVersion"))

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            wait=_pause,
            stop=self._is_out_of_patience,
            reraise=True,
        )(once)

    def open(self, path: str, query: Query, *, seconds: float | None) -> urllib3.BaseHTTPResponse:
        """Start a streamed GET, once. `seconds` bounds each silence."""
        return self._send("GET", path, query, {}, None, seconds, stream=True)

    def _is_out_of_patience(self, state: tenacity.RetryCallState) -> bool:
        # A cluster that has never answered is a wrong address, not a passing fault.
        answered = self._server_minus_monotonic is not None
        limit = self.patience if answered else min(self.patience, 2)
        return (state.seconds_since_start or 0.0) >= limit

    def _unless_missing(self, method: str, path: str) -> Obj | None:
        try:
            return self.request(method, path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        headers: Mapping[str, str],
        data: bytes | None,
        seconds: float | None,
        *,
        stream: bool = False,
        reloaded: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        credentials = self._credentials
        params = {key: value for key, value in (query or {}).items() if value not in (None, "")}
        if method in ("POST", "PUT", "PATCH"):
            params["fieldManager"] = self._manager
        try:
            response = credentials.pool.request(
                method,
                credentials.host + path + (f"?{urlencode(params)}" if params else ""),
                body=data,
                headers={**headers, **credentials.headers(), "User-Agent": self._manager},
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds),
                retries=False,
                preload_content=not stream,
            )
            self._set_clock(response.headers.get("Date"))
            if response.status < 300:
                return response
            error = failures.from_response(response, credentials.host)
        except (urllib3.exceptions.HTTPError, OSError) as broken:
            raise failures.from_transport(broken, credentials.host) from None
        if error.status == 401 and not reloaded:
            credentials.reload()  # the client does not refresh a token on a 401 by itself
            return self._send(
                method, path, query, headers, data, seconds, stream=stream, reloaded=True
            )
        if error.retry_after:
            self._throttle.pause(error.retry_after)
        raise error

    def _set_clock(self, date: str | None) -> None:
        try:
            offset = parsedate_to_datetime(date or "").timestamp() - time.monotonic()
        except ValueError:
            return
        # The header is rounded down and arrives late, so the largest offset seen is the best.
        known = self._server_minus_monotonic
        if known is None:
            local = time.time() - time.monotonic()
            self._server_minus_monotonic = local if 0 <= local - offset < 2 else offset
        elif offset > known:
            self._server_minus_monotonic = offset


def path_of(kind: Kind, namespace: str | None = None, name: str | None = None) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{kind.root}{scope}/{kind.plural}" + (f"/{quote(name, safe='')}" if name else "")


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_backoff(state), getattr(error, "retry_after", 0.0))
