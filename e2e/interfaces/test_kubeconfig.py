"""launcher and the real kubectl, given the same files, reach the same server as the same user."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from e2e import kubectl, listeners
from launcher.cluster import kubeconfig
from launcher.cluster.api import Api
from launcher.errors import ClusterError
from launcher.kube import kinds

V1 = "client.authentication.k8s.io/v1"
DISCOVERY = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "groups": []},
    "/api/v1": {
        "kind": "APIResourceList",
        "groupVersion": "v1",
        "resources": [{"name": "configmaps", "namespaced": True, "kind": "ConfigMap"}],
    },
}
# Notes how it was called, and prints the file that it is given.
PLUGIN = """#!/bin/sh
printf '{"args": "%s", "env": "%s", "folder": "%s", "info": %s}\\n' \\
    "$*" "$GREETING" "$PWD" "$(echo "$KUBERNETES_EXEC_INFO")" >> "$HOME/calls"
cat "$HOME/$1"
"""


class World:
    """Servers and proxies that note what reaches them. `@NAME@` in a file is one of `values`."""

    def __init__(self, folder):
        self.arrivals, self.tunnels, self.refused = [], [], set()
        ours, other = listeners.Authority("ours"), listeners.Authority("other")
        tls = ours.serving(folder, "127.0.0.1", "cluster.localhost")
        self.servers = {
            "A": self._server("A", tls),
            "B": self._server("B", tls),
            "NAMED": self._server("NAMED", ours.serving(folder, "api.internal")),
            "PLAIN": self._server("PLAIN", None),
            "NOWHERE": self._server("NOWHERE", None),
            "HTTP": listeners.http_proxy(lambda *seen: self.tunnels.append(("http", *seen))),
            "HTTPS": listeners.http_proxy(lambda *seen: self.tunnels.append(("https", *seen)), tls),
            "SOCKS": listeners.socks_proxy(lambda *seen: self.tunnels.append(("socks", *seen))),
        }
        self.pems = {"CA": ours.pem, "OTHER_CA": other.pem}
        self.pems["CERT"], self.pems["KEY"] = ours.issue("carol")
        self.values = {name: str(server.port) for name, server in self.servers.items()}
        self.values |= {k: base64.b64encode(v.encode()).decode() for k, v in self.pems.items()}

    def _server(self, name, tls):
        def answer(request):
            path = request.path.partition("?")[0]
            if request.headers.get("Authorization") in self.refused:
                return request.reply({}, 401)
            if not path.endswith("/configmaps/x"):
                return request.reply(DISCOVERY.get(path[path.find("/api") :], {}))
            seen = {"server": name, "path": path, "namespace": path.split("/")[-3]}
            for header, value in request.headers.items():
                if re.match("authorization|impersonate", header := unquote(header).lower()):
                    seen.setdefault(header, []).append(value.encode("latin-1").decode())
            if tls and (peer := request.connection.getpeercert()):
                seen["certificate"] = peer["subject"][0][0][1]
            self.arrivals.append(seen)
            return request.reply(kinds.CONFIG_MAP.new("x"))

        return listeners.web(answer, tls)

    def fill(self, text):
        return re.sub(r"@([A-Z_]+)@", lambda found: self.values[found[1]], text)

    def write(self, files):
        for name, content in files.items():
            text = content if isinstance(content, str) else yaml.safe_dump(content)
            encoding = "utf-16" if name.endswith("utf-16") else "utf-8"
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_bytes(self.fill(text).encode(encoding))

    def saw(self):
        """The one request since the last look, or None if none reached a cluster."""
        arrivals = [seen for seen in self.arrivals if seen["server"] != "NOWHERE"]
        tunnels, calls = set(self.tunnels), Path.home() / "calls"
        runs = list(map(json.loads, calls.read_text().splitlines())) if calls.exists() else []
        self.arrivals.clear(), self.tunnels.clear(), calls.unlink(missing_ok=True)
        if not arrivals:
            return None
        (seen,) = arrivals
        proxy = {"proxy": next(iter(tunnels))[0], "tunnels": tunnels} if tunnels else {}
        return seen | proxy | {"runs": len(runs), "calls": runs}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    kubectl.program()  # while HOME is still the user's
    world = World(tmp_path_factory.mktemp("servers"))
    yield world
    for server in world.servers.values():
        server.close()


@pytest.fixture
def world(servers, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("KUBE", "POD_NAMESPACE")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    # Where kubectl goes when it finds no cluster, in place of localhost:8080.
    monkeypatch.setenv("KUBERNETES_MASTER", servers.servers["NOWHERE"].url)
    pems = servers.pems
    pair = {"clientCertificateData": pems["CERT"], "clientKeyData": pems["KEY"]}
    servers.write(
        {
            "d/ca.pem": pems["CA"],
            "d/cert.pem": pems["CERT"],
            "d/key.pem": pems["KEY"],
            "d/token": "from-file\n",
            "d/plugin": PLUGIN,
            "token.json": credential(token="from-plugin"),
            "pair.json": credential(**pair),
            "both.json": credential(token="from-plugin", **pair),
        }
    )
    Path("d/plugin").chmod(0o755)
    servers.refused.clear()
    servers.arrivals.clear()
    servers.tunnels.clear()
    return servers


def credential(version=V1, **status):
    return json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})


def config(name="a", *, cluster=None, user=None, context=None, current=None, without=()):
    """Context `a` is server A with token a and namespace team-a; `b` likewise."""
    place = {"server": f"https://127.0.0.1:@{name.upper()}@", "certificate-authority-data": "@CA@"}
    names = {"cluster": name, "user": name, "namespace": f"team-{name}"}
    whole = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name if current is None else current,
        "clusters": [{"name": name, "cluster": place | (cluster or {})}],
        "users": [{"name": name, "user": {"token": name} if user is None else user}],
        "contexts": [{"name": name, "context": names | (context or {})}],
    }
    return {key: value for key, value in whole.items() if key not in without}


def plugin(*args, **more):
    own = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"}
    return {"exec": own | {"args": list(args or ["token.json"])} | more}


@dataclass
class Case:
    files: dict
    expected: dict | None
    """Part of what the server should see. None if the files should be refused."""
    env: dict = field(default_factory=dict)
    """KUBECONFIG is the files in order, unless it is set here."""
    flags: dict = field(default_factory=dict)


def one(expected, *, env=None, beside=None, **options):
    files = {"d/config": config(**options), **(beside or {})}
    return Case(files, expected, {"KUBECONFIG": "d/config", **(env or {})})


def bearer(token):
    return {"authorization": [f"Bearer {token}"]}


A = {"server": "A", "namespace": "team-a", **bearer("a")}
B = {"server": "B", "namespace": "team-b", **bearer("b")}
BOTH = {"a": config("a"), "b": config("b")}
TEXT = yaml.safe_dump(config())
NO_CA = {"certificate-authority-data": None}
FAR = {"server": "https://cluster.localhost:@A@"}
PAIR = {"client-certificate-data": "@CERT@", "client-key-data": "@KEY@"}
CAROL = {"certificate": "carol"}
JWT = "e30." + base64.urlsafe_b64encode(b'{"exp": 4102444800 }').decode().rstrip("=") + ".c2ln"
OIDC = {"id-token": JWT, "client-id": "c", "idp-issuer-url": "https://127.0.0.1:@B@"}
CASES = {
    "the first current context wins": Case(BOTH, A),
    "in either order": Case(BOTH, B, {"KUBECONFIG": "b:a"}),
    "an empty current context is unset": Case({**BOTH, "a": config(current="")}, B),
    "the current context is in a later file": Case({**BOTH, "a": config(current="b")}, B),
    "a file with only the current context": Case({"now": {"current-context": "b"}, **BOTH}, B),
    "the first to define a name wins whole": Case(
        {"a": config(), "z": config(user={"token": "z", "as": "z"}, context={"namespace": "z"})}, A
    ),
    "each part from another file": Case(
        {
            "a": config(without=["users", "clusters"]),
            "d/c": config(cluster=NO_CA | {"certificate-authority": "ca.pem"}, without=["users"]),
            "e/u": config(user={"tokenFile": "../d/token"}),
        },
        A | bearer("from-file"),
    ),
    "missing, blank and repeated paths": Case(BOTH, B, {"KUBECONFIG": ":gone::b:a:b:"}),
    "empty files": Case({"empty": "", "comment": "# none\n", "braces": "{}", **BOTH}, A),
    "null lists": Case({"nulls": "clusters: null\nusers:\ncontexts: ~\n", **BOTH}, A),
    "a broken file among good ones": Case({**BOTH, "broken": "users: [token: hush"}, None),
    "a folder among the files": Case(BOTH, None, {"KUBECONFIG": "a:d"}),
    "no file": Case({}, None, {"KUBECONFIG": "gone"}),
    "the default file": Case({".kube/config": config()}, A, {"KUBECONFIG": ""}),
    "KUBECONFIG hides the default": Case({".kube/config": config()}, None, {"KUBECONFIG": "gone"}),
    "--kubeconfig hides KUBECONFIG": Case(BOTH, B, flags={"kubeconfig": "b"}),
    "--kubeconfig with a colon": Case({"x:y": config()}, A, flags={"kubeconfig": "x:y"}),
    "--kubeconfig is missing": Case(BOTH, None, flags={"kubeconfig": "gone"}),
    "--context": Case(BOTH, B, flags={"context": "b"}),
    "--context is unknown": Case(BOTH, None, flags={"context": "c"}),
    "no current context": one(None, current=""),
    "an unknown current context": one(None, current="c"),
    "an unknown cluster": one(None, context={"cluster": "c"}),
    "a name twice in one file": Case({"a": config() | {"users": config()["users"] * 2}}, None),
    "a key twice": Case({"a": "current-context: z\n" + TEXT}, A),
    "no apiVersion or kind": one(A, without=["apiVersion", "kind"]),
    "another kind": Case({"a": config() | {"kind": "Pod"}}, None),
    "unknown fields": Case({"a": config(cluster={"colour": 1}) | {"colour": 2}}, A),
    "BOM and CRLF": Case({"a": "\ufeff" + TEXT.replace("\n", "\r\n")}, A),
    "UTF-16": Case({"utf-16": TEXT}, A),
    "JSON with tabs": Case({"a": json.dumps(config(), indent="\t")}, A),
    "trailing tabs": Case({"a": TEXT.replace("team-a\n", "team-a\t\n")}, A),
    "a second document": Case({"a": f"{TEXT}---\n{yaml.safe_dump(config('b'))}"}, A),
    "a namespace like a date": Case(
        {"a": TEXT.replace("team-a", "2026-01-02")}, {"namespace": "2026-01-02"}
    ),
    "a number for a namespace": one(None, context={"namespace": 7}),
    "no namespace": one({"namespace": "default"}, context={"namespace": None}),
    "POD_NAMESPACE outside a pod": one(
        {"namespace": "default"}, context={"namespace": ""}, env={"POD_NAMESPACE": "z"}
    ),
    "tokenFile": one(bearer("from-file"), user={"tokenFile": "token"}),
    "tokenFile beats token": one(bearer("from-file"), user={"token": "a", "tokenFile": "token"}),
    "token if tokenFile is missing": one(A, user={"token": "a", "tokenFile": "gone"}),
    "tokenFile is missing": one(None, user={"tokenFile": "gone"}),
    "a token with a line break": one(None, user={"token": "hush\nhush"}),
    "a password": one({"authorization": ["Basic dTpw"]}, user={"username": "u", "password": "p"}),
    "a token and a password": one(None, user={"token": "hush", "username": "u", "password": "p"}),
    "a certificate": one(CAROL, user=PAIR),
    "a certificate in files": one(
        CAROL, user={"client-certificate": "cert.pem", "client-key": "key.pem"}
    ),
    "a certificate and a token": one(A | CAROL, user=PAIR | {"token": "a"}),
    "a certificate with no key": one(None, user={"client-certificate-data": "@CERT@"}),
    "a certificate twice": one(None, user=PAIR | {"client-certificate": "cert.pem"}),
    "a key that is none": one(None, user=PAIR | {"client-key-data": "@CA@"}),
    "oidc": one(bearer(JWT), user={"auth-provider": {"name": "oidc", "config": OIDC}}),
    "as": one(A | {"impersonate-user": ["zoë"]}, user={"token": "a", "as": "zoë"}),
    "as, with all the rest": one(
        {
            "impersonate-uid": ["7"],
            "impersonate-group": ["x", "y, z"],
            "impersonate-extra-example.com/the team": ["p", "q"],
        },
        user=PAIR
        | {"as": "u", "as-uid": "7", "as-groups": ["x", "y, z"]}
        | {"as-user-extra": {"example.com/the team": ["p", "q"]}},
    ),
    "as-groups alone": one(None, user={"token": "a", "as-groups": ["x"]}),
    "another authority": one(None, cluster={"certificate-authority-data": "@OTHER_CA@"}),
    "no authority": one(None, cluster=NO_CA),
    "a missing authority": one(None, cluster=NO_CA | {"certificate-authority": "gone"}),
    "an authority twice": one(None, cluster={"certificate-authority": "ca.pem"}),
    "an authority that is not base64": one(None, cluster={"certificate-authority-data": "?"}),
    "insecure": one(A, cluster=NO_CA | {"insecure-skip-tls-verify": True}),
    "insecure with an authority": one(None, cluster={"insecure-skip-tls-verify": True}),
    "insecure in quotes": one(None, cluster=NO_CA | {"insecure-skip-tls-verify": "false"}),
    "a certificate for another name": one(None, cluster={"server": "https://127.0.0.1:@NAMED@"}),
    "tls-server-name": one(
        {"server": "NAMED"},
        cluster={"server": "https://127.0.0.1:@NAMED@", "tls-server-name": "api.internal"},
    ),
    "a wrong tls-server-name": one(None, cluster={"tls-server-name": "api.internal"}),
    "a server with a path": one(
        {"path": "/k8s/c-1/api/v1/namespaces/team-a/configmaps/x"},
        cluster={"server": "https://127.0.0.1:@A@/k8s/c-1/?q=1"},
    ),
    "a server with a slash": one(A, cluster={"server": "HTTPS://127.0.0.1:@A@/"}),
    "a server with no scheme": one(
        {"server": "PLAIN", "impersonate-user": ["u"]},
        cluster={"server": "127.0.0.1:@PLAIN@"},
        user={"token": "hush", "as": "u"},
    ),
    "no scheme, and a path": one(None, cluster={"server": "127.0.0.1:@PLAIN@/k8s"}),
    "a port that is none": one(None, cluster={"server": "https://127.0.0.1:port"}),
    "an HTTP proxy": one(
        A | {"proxy": "http"}, cluster={"proxy-url": "http://u:p%40@127.0.0.1:@HTTP@"}
    ),
    "an HTTPS proxy": one({"proxy": "https"}, cluster={"proxy-url": "https://127.0.0.1:@HTTPS@"}),
    "a SOCKS proxy": one(
        A | {"proxy": "socks"}, cluster=FAR | {"proxy-url": "socks5://127.0.0.1:@SOCKS@"}
    ),
    "a SOCKS proxy with a password": one(
        {"proxy": "socks"}, cluster={"proxy-url": "socks5://u:p%40@127.0.0.1:@SOCKS@"}
    ),
    "plain HTTP afar gets no token": one(
        {"server": "PLAIN", "authorization": None},
        cluster={
            "server": "http://cluster.localhost:@PLAIN@",
            "proxy-url": "socks5://127.0.0.1:@SOCKS@",
        },
    ),
    "an unknown kind of proxy": one(None, cluster={"proxy-url": "ftp://u:hush@127.0.0.1:@HTTP@"}),
    "HTTPS_PROXY": one({"proxy": "http"}, cluster=FAR, env={"HTTPS_PROXY": "127.0.0.1:@HTTP@"}),
    "HTTPS_PROXY spares loopback": one({"proxy": None}, env={"https_proxy": "127.0.0.1:@HTTP@"}),
    "proxy-url beats the environment": one(
        {"proxy": "socks"},
        cluster=FAR | {"proxy-url": "socks5://127.0.0.1:@SOCKS@"},
        env={"HTTPS_PROXY": "127.0.0.1:@HTTP@", "NO_PROXY": "*"},
    ),
    "a plugin beside the file": one(bearer("from-plugin") | {"runs": 1}, user=plugin()),
    "a plugin on the PATH": one(
        bearer("from-plugin"), user=plugin("d/plugin", "token.json", command="sh")
    ),
    "a plugin's env": one(
        {"runs": 1}, user=plugin(env=[{"name": "GREETING", "value": "hi"}]), env={"GREETING": "no"}
    ),
    "a plugin's cluster info": one(
        {"runs": 1},
        user=plugin(provideClusterInfo=True),
        cluster=NO_CA
        | {"certificate-authority": "ca.pem", "tls-server-name": "cluster.localhost"}
        | {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"k": 1}}]},
    ),
    "a plugin's plain cluster info": one({"runs": 1}, user=plugin(provideClusterInfo=True)),
    "a plugin's certificate": one(CAROL, user=plugin("pair.json")),
    "a plugin's certificate and token": one(
        CAROL | bearer("from-plugin"), user=plugin("both.json")
    ),
    "a plugin and as": one({"impersonate-user": ["u"]}, user=plugin() | {"as": "u"}),
    "a token beats a plugin": one(A | {"runs": 0}, user=plugin() | {"token": "a"}),
    "a certificate beats a plugin": one(CAROL | {"runs": 0}, user=plugin() | PAIR),
    "a v1beta1 plugin": one(
        bearer("old"),
        user=plugin("old.json", apiVersion=f"{V1}beta1", interactiveMode=None, env=None),
        beside={"old.json": credential(f"{V1}beta1", token="old")},
    ),
    "a plugin of another version": one(None, user=plugin(apiVersion=f"{V1}beta1")),
    "a plugin that fails": one(None, user=plugin("gone.json")),
    "a plugin that is missing": one(None, user=plugin(command="./gone")),
    "a plugin that prints no token": one(None, user=plugin("x"), beside={"x": credential()}),
    "a plugin that prints a bare token": one(None, user=plugin("x"), beside={"x": "hush"}),
    "a plugin that needs a terminal": one(None, user=plugin(interactiveMode="Always")),
}


def ask(api):
    return api.get(kinds.CONFIG_MAP, "x", api.namespace)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_request_arrives_where_and_as_whom_kubectls_does(case, world, monkeypatch):
    world.write(case.files)
    for name, value in ({"KUBECONFIG": ":".join(case.files)} | case.env).items():
        monkeypatch.setenv(name, world.fill(value))
    flags = [f"--{name}={value}" for name, value in case.flags.items()]
    command = [kubectl.program(), "get", "configmaps", "x", *flags]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    theirs = world.saw()

    if case.expected is None:
        with pytest.raises(ClusterError) as refusal:
            ask(Api(**case.flags))
        assert (theirs, world.saw()) == (None, None)
        assert "\n" not in str(refusal.value) and "hush" not in str(refusal.value)
        assert not refusal.value.retryable
    else:
        ask(api := Api(**case.flags))
        api.close()
        assert theirs, done.stderr
        assert world.saw() == theirs
        assert {key: theirs.get(key) for key in case.expected} == case.expected


@pytest.mark.parametrize(
    ("expires", "runs"),
    [(None, 1), ("2100-01-01T00:00:00Z", 1), ("soon", 1), ("2001-01-01T00:00:00Z", 5)],
)
def test_a_plugin_runs_again_only_once_its_token_has_expired(expires, runs, world):
    if expires == "soon":
        expires = (datetime.now(UTC) + timedelta(minutes=4)).isoformat()
    token = credential(token="t", expirationTimestamp=expires)
    world.write({"d/config": config(user=plugin()), "token.json": token})
    api = Api("d/config")
    for _ in range(5):
        ask(api)
    assert len(Path("calls").read_text().splitlines()) == runs


def test_after_a_401_the_plugin_runs_again_and_may_bring_a_certificate(world):
    world.write({"d/config": config(user=plugin())})
    ask(api := Api("d/config"))
    world.saw()
    world.refused.add("Bearer from-plugin")
    world.write({"token.json": Path("pair.json").read_text()})
    ask(api)
    assert world.saw().items() >= (CAROL | {"runs": 1}).items()


def test_a_401_never_moves_a_client_to_another_context_or_cluster(world):
    world.write(BOTH)
    ask(api := Api("a:b"))
    world.saw()
    world.refused.add("Bearer a")
    world.write({"a": config(current="b", user={"token": "new"})})
    ask(api)
    assert world.saw().items() >= (A | bearer("new")).items()

    world.refused.add("Bearer new")
    world.write({"a": config(cluster={"server": "https://127.0.0.1:@B@"}, user={"token": "b"})})
    with pytest.raises(ClusterError, match="did not accept your credentials"):
        ask(api)


@pytest.fixture
def pod(world, tmp_path, monkeypatch):
    """kubectl's path for the service account is fixed, so these follow client-go's source."""
    world.write({"sa/token": "pod", "sa/ca.crt": world.pems["CA"], "sa/namespace": "own\n"})
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "sa")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", world.values["B"])
    return world


POD = {"server": "B", "namespace": "own", **bearer("pod")}


@pytest.mark.parametrize(
    ("file", "env", "expected"),
    [
        (None, {}, POD),
        (None, {"POD_NAMESPACE": "told"}, POD | {"namespace": "told"}),
        ("", {}, POD),
        (config(current=""), {}, POD),
        (config(), {}, A),
        (config(context={"namespace": None}), {}, A | {"namespace": "own"}),
    ],
)
def test_in_a_pod_the_service_account_fills_in(file, env, expected, pod, monkeypatch):
    pod.write({} if file is None else {".kube/config": file})
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    ask(Api())
    assert pod.saw().items() >= expected.items()


def test_a_pods_token_is_read_again(pod):
    api = Api()
    pod.refused.add("Bearer pod")
    pod.write({"sa/token": "rotated"})
    ask(api)
    assert pod.saw().items() >= bearer("rotated").items()


def test_in_a_pod_a_missing_file_or_context_is_not_taken_for_its_own_cluster(pod, monkeypatch):
    with pytest.raises(ClusterError, match="no kubeconfig"):
        Api(context="prod")
    monkeypatch.setenv("KUBECONFIG", "mistyped")
    with pytest.raises(ClusterError, match="no kubeconfig at mistyped"):
        Api()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nusers: [token: hush\n", "line 3 is not valid YAML"),
        ("users:\n- user: {token: [hush]}", "users.0.user.token: Input should be a valid string"),
        ("hush", "the file: should be a mapping"),
        ("- " * 100_000, "nested more than 100 deep"),
        (" " * (17 << 20), "larger than 16 MiB"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_named_with_the_place_and_no_secret(text, cause, world):
    Path("bad").write_text(text)
    with pytest.raises(ClusterError, match=f"/bad cannot be used .*{cause}") as refusal:
        Api("bad")
    assert "hush" not in str(refusal.value)


def test_the_api_server_takes_us_for_the_impersonated_user(sandbox, tmp_path):
    file = json.loads(sandbox.kubeconfig.read_text())
    who = {"as": "zoe", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": {"a/b": ["c"]}}
    file["users"][0]["user"] |= who
    (path := tmp_path / "config").write_text(json.dumps(file))
    api, review = Api(path), "/apis/authentication.k8s.io/v1/selfsubjectreviews"

    ours = api.request("POST", review, {})["status"]

    theirs = json.loads(kubectl.kubectl(path, "auth", "whoami", "-o=json").stdout)["status"]
    assert ours == theirs and ours["userInfo"]["username"] == "zoe"
    assert not api.may("list", kinds.POD, "default")


@pytest.mark.parametrize("proxy", ["", "http://127.0.0.1:@HTTP@", "socks5://127.0.0.1:@SOCKS@"])
def test_a_dialled_connection_is_ready_for_a_request_even_after_closing(proxy, world):
    world.write({"a": config(user=PAIR, cluster={"proxy-url": proxy})})
    (api := Api("a")).close()
    with api.dial() as connection:
        connection.sendall(b"GET /api/v1/namespaces/n/configmaps/x HTTP/1.1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"
    seen = world.saw()
    assert (seen["certificate"], "proxy" in seen) == ("carol", bool(proxy))
