"""The client against servers that hang, drip, lie about the time, or end every watch."""

import email.utils
import json
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import pytest

from e2e import listeners
from e2e.support import wait_until
from launcher.cluster import transport
from launcher.cluster.api import Api
from launcher.cluster.cache import RunCache
from launcher.cluster.informer import Informer
from launcher.errors import WaitTimeout
from launcher.kube import kinds


@pytest.fixture
def served_by(tmp_path, monkeypatch):
    """An Api that waits for ever, so that only a deadline can end a call."""
    monkeypatch.setattr(Api, "request_seconds", 3600)
    monkeypatch.setattr(Api, "patience", 3600)
    servers = []

    def connect(answer, user=None):
        servers.append(server := listeners.web(answer))
        config = {
            "current-context": "x",
            "clusters": [{"name": "x", "cluster": {"server": server.url}}],
            "users": [{"name": "x", "user": user or {}}],
            "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return Api(tmp_path / "config")

    yield connect
    for server in servers:
        server.close()


def query_of(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def page(*names, **metadata):
    items = [{"metadata": {"name": name}} for name in names]
    return {"items": items, "metadata": {"resourceVersion": "1", **metadata}}


def hangs(request):
    request.rfile.read()


def drips(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
    for _ in range(100_000):
        request.wfile.write(b" ")
        time.sleep(0.05)


def is_down(request):
    request.reply({"message": "etcd is away"}, 503)


def is_busy(request):
    request.reply({"message": "slow down"}, 429, **{"Retry-After": "60"})


def soon(api):
    return api.until(time.monotonic() + 0.2)


CALLS = {
    "list": lambda api: api.list(kinds.CONFIG_MAP, "n"),
    "write": lambda api: api.create(kinds.CONFIG_MAP.new("x", "n")),
    "observer": lambda api: RunCache(api, "n", "x", {kinds.CONFIG_MAP: True}, follow=True).include(
        [kinds.CONFIG_MAP]
    ),
}


@pytest.mark.timeout(50)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("fault", [hangs, drips, is_down, is_busy])
def test_a_call_ends_at_the_deadline_and_names_what_it_waited_for(fault, call, served_by):
    with pytest.raises(WaitTimeout, match=r"127\.0\.0\.1:\d+ to answer \w+ .*/n/configmaps"):
        call(soon(served_by(fault)))


@pytest.mark.timeout(50)
def test_a_plugin_that_hangs_ends_at_the_deadline(served_by):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sleep", "args": ["99"]}
    with pytest.raises(WaitTimeout, match=r"credential plugin \(sleep\)"):
        soon(served_by(hangs, {"exec": plugin})).list(kinds.POD)


def test_a_view_shares_its_connections_and_sends_nothing_once_it_is_late(served_by):
    connections = []
    api = served_by(lambda request: (connections.append(request.connection), request.reply(page())))
    late = api.until(time.monotonic())
    with pytest.raises(WaitTimeout):
        late.create(kinds.CONFIG_MAP.new("x", "n"))
    for view in (api, late.until(None), late.until(time.monotonic() + 600), api.until(1e300)):
        view.list(kinds.POD)
    assert len(connections) == 4 and len(set(connections)) == 1


@pytest.mark.timeout(50)
def test_closing_does_not_wait_for_a_watch_that_gets_no_answer(served_by):
    asked = threading.Event()

    def answer(request):
        if "watch" not in query_of(request):
            return request.reply(page())
        asked.set()
        return hangs(request)

    api = served_by(answer)
    observer = RunCache(api, "n", "x", {kinds.POD: True}, follow=True)
    observer.include([kinds.POD])
    assert asked.wait(30)
    observer.close()
    api.close()


def test_a_list_starts_over_when_a_later_page_has_expired(served_by):
    def answer(request):
        query = query_of(request)
        if "continue" in query:
            return request.reply({"message": "The provided continue parameter is too old"}, 410)
        return request.reply(page("gone", **{"continue": "t"}) if query else page("a", "b"))

    api = served_by(answer)
    assert [pod["metadata"]["name"] for pod in api.list(kinds.POD)] == ["a", "b"]
    mirror = Informer(api, kinds.POD, keep=lambda pod: pod["metadata"]["name"])
    mirror.refresh()
    assert mirror.values() == ["a", "b"]


def test_watches_that_end_at_once_are_spaced_out_and_lists_take_over(served_by):
    watches = []

    def answer(request):
        if "watch" not in query_of(request):
            return request.reply(page("new") if watches else page())
        watches.append(time.monotonic())
        return request.reply(b"")

    mirror = Informer(
        served_by(answer), kinds.POD, keep=lambda pod: pod["metadata"]["name"]
    ).start()
    wait_until(lambda: len(watches) >= 5)
    mirror.stop()
    assert watches[4] - watches[0] >= 0.05 + 0.1 + 0.2 + 0.4  # a slow machine only adds to it
    assert mirror.values() == ["new"]


@pytest.mark.parametrize(
    ("hours", "believed"),
    [
        ([1, 0], 0),
        ([0, 1], 0),
        ([0, -1], 0),
        ([0, 1, 1, 0], 0),
        ([5], 5),
        ([5, 6, 5], 5),
        ([5, 6], 5),
        ([6, 5, 5], 5),
        ([0, 1, 1], 1),
    ],
)
def test_the_clock_follows_the_server_but_not_one_stray_answer(hours, believed, served_by):
    ahead = iter(hours)

    def answer(request):
        date = email.utils.formatdate(time.time() + 3600 * next(ahead), usegmt=True)
        request.reply(page(), Date=date)

    api = served_by(answer)
    for _ in hours:
        api.list(kinds.POD)
    assert round((api.now() - time.time()) / 3600) == believed


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.example.com", "", False),
        ("api.example.com", "*", True),
        ("api.example.com", "other, Example.com", True),
        ("api.example.com", "*.example.com", True),
        ("example.com", ".example.com", False),
        ("badexample.com", "example.com", False),
        ("example.com", "example.com:443", True),
        ("example.com:6443", "example.com:443", False),
        ("10.1.2.3:6443", "10.0.0.0/8", True),
        ("10.1.2.3", "2.3,11.0.0.0/8", False),
        ("[fd00::1]:6443", "fd00::/8", True),
        ("[::1]:6443", "", True),
        ("localhost", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(host, no_proxy, direct):
    env = {"HTTPS_PROXY": "proxy:3128", "no_proxy": no_proxy}
    assert transport.proxy_for(f"https://{host}", "", env) == (
        None if direct else "http://proxy:3128"
    )
