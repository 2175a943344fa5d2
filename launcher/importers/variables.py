"""Making a pod that relied on its operator's env and host names work on any runtime."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from launcher.kube.kinds import Obj
from launcher.manifests.layout import Part, Variables
from launcher.spec.template import command_line, literal

_API_VERSION = {"apiVersion": "v1"}
_FOREIGN = (
    r"\b(?:LWS|GROVE)_[A-Z_]+|(?:leaderworkerset\.sigs\.k8s\.io|jobset\.sigs\.k8s\.io|grove\.io"
    r"|training\.kubeflow\.org)/[-\w]+"
)
_SHELL = re.compile(r"(?:^|/)(?:ba|da|a|z)?sh$")


def translate(part: Part, variables: Variables) -> None:
    """Rewrite the part's containers in place."""
    for container in part.containers:
        computed = dict(variables.computed)
        env = list(_without_fields(container.get("env", ()), variables, computed))
        if container is part.main:
            own = {entry["name"] for entry in env}
            env[:0] = [
                {"name": name, "value": value}
                for name, value in variables.implied.items()
                if name not in own
            ]
        container["env"] = env
        for entry in env:
            if "value" in entry:
                entry["value"] = reworded(entry["value"], variables)
        for key in ("command", "args"):
            if key in container:
                container[key] = [reworded(word, variables) for word in container[key]]
        for key in ("startupProbe", "readinessProbe", "livenessProbe", "lifecycle"):
            if key in container:
                container[key] = _map_text(
                    container[key], lambda text: reworded(text, variables, expanded=False)
                )
        _export(part, container, computed, always=computed.keys() - variables.computed.keys())
        if not container["env"]:
            del container["env"]


def reworded(text: str, variables: Variables, *, expanded: bool = True) -> str:
    """`expanded` says whether the kubelet replaces `$(NAME)` in this text."""
    for pattern, name in variables.phrases.items():

        def spelling(match: re.Match[str], name: str = name) -> str:
            by_shell = "$" in match[0] and not re.search(r"\$\(\w+\)", match[0])
            before = match.string[max(match.start() - 200, 0) : match.start()]
            # The kubelet skips a reference that is inside a shell's own `$(`.
            if by_shell or before.rfind("$(") > before.rfind(")"):
                return f"${{{name}}}"
            return f"$({name})" if expanded else match[0]

        text = re.sub(pattern, spelling, text)
    for old, new in variables.renamed.items():
        text = re.sub(rf"\b{old}\b", new, text)
    return text


def leftovers(value: Any, variables: Variables) -> list[str]:
    """What is still named in these settings, but was the operator's to give."""
    pattern = "|".join(filter(None, [_FOREIGN, variables.hosts]))
    text = json.dumps(value)
    found = dict.fromkeys(re.findall(pattern, text))
    return [name for name in found if f" {name}=" not in text]


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _without_fields(
    env: list[Obj], variables: Variables, computed: dict[str, str]
) -> Iterator[Obj]:
    """Entries that read the operator's labels take our variables instead, or join `computed`."""
    for entry in env:
        source = _source_of(entry, variables, computed)
        if source is None or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", entry["name"]):
            yield entry
        elif source in computed:
            computed[entry["name"]] = computed[source]
        else:
            name = variables.renamed.get(entry["name"], entry["name"])
            if name != (source := variables.renamed.get(source, source)):
                yield {"name": entry["name"], "value": f"$({source})"}


def _source_of(entry: Obj, variables: Variables, computed: dict[str, str]) -> str | None:
    """The variable that this entry is only another name for."""
    rest = {key: value for key, value in entry.items() if key != "name"}
    for mark, source in variables.fields.items():
        for kind in ("labels", "annotations"):
            field = {"fieldPath": f"metadata.{kind}['{mark}']"}
            if rest in ({"valueFrom": {"fieldRef": f}} for f in (field, field | _API_VERSION)):
                return source
    alias = rest.get("value", "")[2:-1]
    return alias if alias in computed and rest == {"value": f"$({alias})"} else None


def _export(part: Part, container: Obj, computed: dict[str, str], always: set[str]) -> None:
    """Start the command through a shell that works out the variables it needs."""
    words = command_line(container)
    text = " ".join([*words, *(entry.get("value", "") for entry in container["env"])])
    needed = [name for name in computed if name in always or name in text]
    if not needed:
        return
    if words and _SHELL.search(words[0]):
        reference = re.compile(rf"\$\(({'|'.join(needed)})\)")
        for key in container.keys() & {"command", "args"}:
            container[key] = [reference.sub(r"${\1}", word) for word in container[key]]
    rest = json.dumps([container.get(key) for key in ("command", "args", "env")])
    unexpanded = [name for name in needed if f"$({name})" in rest]
    if unexpanded or not container.get("command"):
        raise part.spec.unmodelled(
            f"a use of {(unexpanded or needed)[0]} outside a shell script",
            "It counts pods differently from LAUNCHER_NODE_RANK; work it out from that instead.",
        )
    exports = " ".join(f"{name}={computed[name]}" for name in needed)
    script = literal(f'export {exports}; exec "$@"')
    container["command"] = ["/bin/sh", "-c", script, "sh", *container["command"]]
