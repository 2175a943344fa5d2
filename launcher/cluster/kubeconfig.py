"""Reading and merging kubeconfig files by kubectl's rules, which the Python client's are not."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import pydantic
import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from launcher.errors import ClusterError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LARGEST = 16 << 20
_DEEPEST = 100


def _beside_the_file(path: str, info: pydantic.ValidationInfo) -> str:
    return path and os.path.abspath(os.path.join(info.context or "", path))


def _program(command: str, info: pydantic.ValidationInfo) -> str:
    return _beside_the_file(command, info) if os.sep in command else command


def _decoded(text: object) -> object:
    if not isinstance(text, str):
        return text
    return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)


def _one_line(text: str) -> str:
    if any(character < " " for character in text):
        raise ValueError("it has a line break or a control character")
    return text


_File = Annotated[str, AfterValidator(_beside_the_file)]
_Data = Annotated[bytes, BeforeValidator(_decoded)]
_Line = Annotated[str, AfterValidator(_one_line)]


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        strict=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-")
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given

    def __repr_args__(self) -> Iterable[tuple[str, Any]]:
        return ()  # tracebacks may show locals, and these hold secrets


class _Pair(_Section):
    name: str = ""
    value: str = ""


class _Extension(_Section):
    name: str = ""
    extension: Any = None


class Cluster(_Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: _File = ""
    certificate_authority_data: _Data = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Extension] = []


class Plugin(_Section):
    command: Annotated[str, AfterValidator(_program)] = ""
    args: list[str] = []
    env: list[_Pair] = []
    api_version: str = Field("", alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = Field(
        "", alias="interactiveMode"
    )


class User(_Section):
    token: _Line = ""
    token_file: _File = Field(default="", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _File = ""
    client_certificate_data: _Data = b""
    client_key: _File = ""
    client_key_data: _Data = b""
    as_user: _Line = Field(default="", alias="as")
    as_uid: _Line = ""
    as_groups: list[_Line] = []
    as_user_extra: dict[str, list[_Line]] = {}
    exec: Plugin | None = None
    auth_provider: dict[str, Any] | None = None


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: Cluster | None = None
    user: User | None = None
    context: _Context | None = None


class _Config(_Section):
    api_version: Literal["v1", ""] = Field("", alias="apiVersion")
    kind: Literal["Config", ""] = ""
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


class _Loader(yaml.CSafeLoader):
    """For kubectl, what looks like a date is text."""

    yaml_constructors: ClassVar[Any] = {
        **yaml.CSafeLoader.yaml_constructors,
        "tag:yaml.org,2002:timestamp": yaml.CSafeLoader.construct_yaml_str,
        "tag:yaml.org,2002:value": yaml.CSafeLoader.construct_yaml_str,
    }


@dataclass(frozen=True)
class Target:
    """One context, with all that it names."""

    cluster: Cluster
    user: User
    namespace: str
    context: str = ""
    """Empty for a pod's service account."""
    files: Sequence[str] = ()

    def unusable(self, why: str) -> ClusterError:
        if not self.context:
            return ClusterError(
                f"This pod's service account cannot be used ({why}). "
                "Set automountServiceAccountToken: true, or set KUBECONFIG.",
                code="no-kubeconfig",
            )
        return _unusable(os.pathsep.join(self.files), f"context {self.context!r}: {why}")


def find(kubeconfig: str | os.PathLike[str] | None, context: str | None) -> Target:
    """What kubectl would use, given these two flags and this environment."""
    chosen = os.fspath(kubeconfig or os.environ.get("KUBECONFIG", ""))
    shown = chosen or "~/.kube/config"
    names = [shown] if kubeconfig and os.path.exists(shown) else shown.split(os.pathsep)
    paths = (os.path.abspath(os.path.expanduser(name)) for name in names if name)
    if files := list(dict.fromkeys(filter(os.path.exists, paths))):
        return load(files, context)
    # kubectl also goes on when the files that were asked for are missing: to another cluster.
    if not chosen and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _service_account()
    raise ClusterError(
        f"There is no kubeconfig at {shown}. Set KUBECONFIG or pass --kubeconfig, or "
        "try launcher without a cluster: launcher submit FILE --sandbox",
        code="no-kubeconfig",
    )


def load(files: Sequence[str], context: str | None) -> Target:
    """The first file to set the current context, or to define a name, wins."""
    configs = [_read(file) for file in files]
    last_first = configs[::-1]
    contexts = {e.name: e.context or _Context() for c in last_first for e in c.contexts}
    clusters = {e.name: e.cluster for c in last_first for e in c.clusters}
    users = {e.name: e.user for c in last_first for e in c.users}
    name = context or next((c.current_context for c in configs if c.current_context), "")
    if not name and _in_a_pod():
        return _service_account()
    if not name or name not in contexts:
        problem = f"has no context {name!r}" if name else "has no current context"
        choose = f"Pass --context with one of: {', '.join(sorted(contexts))}."
        raise ClusterError(
            f"The kubeconfig {os.pathsep.join(files)} {problem}. "
            + (choose if contexts else "It defines none: log in to your cluster to get one."),
            code="bad-kubeconfig",
        )
    found = contexts[name]
    cluster, user = clusters.get(found.cluster) or Cluster(), users.get(found.user) or User()
    namespace = found.namespace or (_pod_namespace() if _in_a_pod() else "default")
    target = Target(cluster, user, namespace, name, files)
    if not cluster.server:
        raise target.unusable(f"there is no cluster {found.cluster!r} with a server")
    if conflict := _conflict(cluster, user):
        raise target.unusable(conflict)
    return target


def _conflict(cluster: Cluster, user: User) -> str | None:
    """What kubectl refuses rather than guess at."""
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    certificate = user.client_certificate or user.client_certificate_data
    exclusive = {
        "certificate-authority and certificate-authority-data": (
            cluster.certificate_authority and cluster.certificate_authority_data
        ),
        "a certificate authority and insecure-skip-tls-verify": (
            authority and cluster.insecure_skip_tls_verify
        ),
        "client-certificate and client-certificate-data": (
            user.client_certificate and user.client_certificate_data
        ),
        "client-key and client-key-data": certificate and user.client_key and user.client_key_data,
        "a token and a username or password": (
            (user.token or user.token_file) and (user.username or user.password)
        ),
        "exec and auth-provider": user.exec and user.auth_provider,
    }
    if both := next((pair for pair, is_set in exclusive.items() if is_set), None):
        return f"it has both {both}; remove one"
    if certificate and not (user.client_key or user.client_key_data):
        return "its client certificate has no client-key"
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        return "as-uid, as-groups and as-user-extra need a user in `as`"
    if user.exec and not (user.exec.command and user.exec.api_version):
        return "exec needs a command and an apiVersion"
    return None


def _read(file: str) -> _Config:
    # No parser's message is quoted whole: it can show a token.
    try:
        with open(file, "rb") as stream:
            data = stream.read(_LARGEST + 1)
        if len(data) > _LARGEST:
            raise _unusable(file, f"it is larger than {_LARGEST >> 20} MiB")
        config = _Config.model_validate(_first_document(file, data), context=os.path.dirname(file))
    except OSError as error:
        raise _unusable(file, str(error.strerror)) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        why = "should be a mapping" if first["type"] == "model_type" else first["msg"]
        raise _unusable(file, f"{place}: {why.removeprefix('Value error, ')}") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}" if mark else "it"
        raise _unusable(file, f"{place} is not valid YAML") from None
    for section in ("clusters", "users", "contexts"):
        seen = set()
        for entry in getattr(config, section):
            if entry.name in seen:
                raise _unusable(file, f"two {section} are named {entry.name!r}")
            seen.add(entry.name)
    return config


def _first_document(file: str, data: bytes) -> object:
    depth = 0
    for event in yaml.parse(data, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST:
            raise _unusable(file, f"it is nested more than {_DEEPEST} deep")
        if isinstance(event, yaml.DocumentEndEvent):
            break
    document = next(yaml.load_all(data, _Loader), None)
    return {} if document is None else document


def _unusable(file: str, why: str) -> ClusterError:
    return ClusterError(
        f"The kubeconfig {file} cannot be used ({why}). Check it with `kubectl config view`.",
        code="bad-kubeconfig",
    )


def _in_a_pod() -> bool:
    named = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return named and os.path.isfile(SERVICE_ACCOUNT / "token")


def _pod_namespace() -> str:
    file = SERVICE_ACCOUNT / "namespace"
    mounted = file.read_text().strip() if file.is_file() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


def _service_account() -> Target:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    user = User.model_validate({"tokenFile": str(SERVICE_ACCOUNT / "token")})
    target = Target(Cluster.model_validate(cluster), user, _pod_namespace())
    if not _in_a_pod():
        raise target.unusable("it has no token")
    return target
