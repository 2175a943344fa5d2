"""Job and JobSet."""

from __future__ import annotations

import re
from copy import deepcopy
from itertools import pairwise

from launcher.integrations.jobset.kinds import JOB_SET_EXCLUSIVE
from launcher.kube.labels import JOB_INDEX
from launcher.manifests.layout import After, Group, Layout, Part, Variables, read_part
from launcher.manifests.source import Node

_PREFIX = "jobset.sigs.k8s.io/"
_INDEX = "JOB_COMPLETION_INDEX"
_DNS_SUFFIX = r"(?:\.[-a-z0-9]{1,63}\.svc(?:\.cluster\.local)?)?(?![-\w]|\.\w)"
_MAX_JOBS = 256


def read_job(layout: Layout) -> None:
    group = _job(layout, "job", layout.top["spec"], 1, indexed=False)
    part = group.parts[0]
    subdomain = part.template["spec"].get("subdomain", "")
    group.variables[part.name] = _variables(group, layout.name, subdomain)
    layout.limit_name("pod host name", f"{layout.name}-{group.pods - 1}")


def read_job_set(layout: Layout) -> None:
    read_jobs(layout, layout.top["spec"], layout.top["metadata"])
    finish_jobs(layout)


def read_jobs(layout: Layout, spec: Node, metadata: Node) -> None:
    """Add a group for each replicated job of a JobSet's spec."""
    jobs = spec["replicatedJobs"]
    if not 0 < len(jobs.items()) <= _MAX_JOBS:
        raise jobs.invalid(f"should hold from 1 to {_MAX_JOBS} jobs")
    subdomain = spec.at("network", "subdomain").peek() or layout.name
    spec["network"].drop("pods find rank 0 at $(LAUNCHER_LEADER_ADDR)")
    for job in jobs.items():
        name, template = job["name"].name(), job["template"]
        if any(group.name == name for group in layout.groups):
            raise job["name"].invalid("is the name of an earlier job too")
        job["name"].drop("pods are named for the run and their rank")
        group = _job(layout, name, template["spec"], job["replicas"].count(1, least=1), True)
        part = group.parts[0]
        group.variables[name] = _variables(group, f"{layout.name}-{name}-0", subdomain)
        group.variables[name].hosts = re.escape(f"{layout.name}-{name}-") + r"[\d$][-\w$(){}]{0,80}"
        for dependency in job["dependsOn"].items():
            because = f"dependsOn with status {dependency['status'].peek()}"
            after = After(dependency["name"].name(), "ready", because, dependency)
            part.created_after.append(after)
        own, shared = (
            m.at("annotations", JOB_SET_EXCLUSIVE) for m in (template["metadata"], metadata)
        )
        if key := (own or shared).text():
            group.together = key
            layout.fields |= {"topology_key": key, "exclusive": "everyone"}
    order = spec.at("startupPolicy", "startupPolicyOrder")
    if order.text() == "InOrder":
        for before, group in pairwise(layout.groups):
            after = After(before.name, "ready", "startupPolicyOrder: InOrder", order)
            group.parts[0].created_after.append(after)
    if restarts := spec.at("failurePolicy", "maxRestarts").count(0):
        layout.fields["restarts"] = restarts
        layout.notes.append(
            "`restarts` covers lost nodes and evictions; unlike maxRestarts, not the job's errors."
        )
    if len(layout.groups) > 1:
        names = ", ".join(group.name for group in layout.groups[:8])
        layout.refuse(
            jobs,
            f"several replicated jobs ({names})",
            "A training job is one set of equal pods; import a file with just that job.",
        )


def finish_jobs(layout: Layout) -> None:
    """What follows from the jobs' final sizes and templates."""
    for group in layout.groups:
        name = f"{layout.name}-{group.name}-{group.replicas - 1}-{group.pods - 1}-xxxxx"
        layout.limit_name("pod name", name)
        first = group.parts[0]
        if group.together and first.pods > 1:
            # JobSet admits a Job's other pods only once pod 0 is bound.
            after = After(first.name, "scheduled", JOB_SET_EXCLUSIVE, first.spec)
            name, template = f"{first.name} after pod 0", deepcopy(first.template)
            rest = Part(name, first.pods - 1, template, first.spec, first.metadata, [after])
            first.pods = 1
            group.parts.append(rest)
            group.variables[name] = group.variables[first.name]


def _job(layout: Layout, name: str, spec: Node, replicas: int, indexed: bool) -> Group:
    pods = spec["parallelism"].count(1, least=1)
    template = spec["template"]
    part = read_part(name, pods, template["metadata"], template["spec"])
    group = Group(name, spec["parallelism"], [part], replicas)
    layout.groups.append(group)

    mode = spec["completionMode"]
    if not (mode.text() == "Indexed" if mode else indexed):
        layout.refuse(
            mode,
            "pods with no rank (it is not an Indexed Job)",
            "If they work together, set `completionMode: Indexed`.",
        )
    if (completions := spec["completions"].count(pods)) != pods:
        layout.refuse(
            spec["completions"],
            f"{completions} completions run {pods} at a time",
            "All the pods of a training job run at once; make the two equal.",
        )
    if spec["backoffLimit"].count(0, most=2**31):
        spec["backoffLimit"].drop("the job fails as a whole when a pod does; see `restarts`")
    layout.read_time_limit(spec)
    return group


def _variables(group: Group, first_job: str, subdomain: str) -> Variables:
    variables = Variables(
        fields={JOB_INDEX: _INDEX, _PREFIX + "coordinator": "LAUNCHER_LEADER_ADDR"}
    )
    if subdomain:
        address = rf"(?<![-\w]){re.escape(f'{first_job}-0.{subdomain}')}{_DNS_SUFFIX}"
        variables.phrases[address] = "LAUNCHER_LEADER_ADDR"
        variables.hosts = (
            rf"(?<![-\w])[-\w]{{1,63}}-[\d$][-\w$(){{}}]{{0,40}}\.{re.escape(subdomain)}\b"
        )
    if group.replicas == 1:
        # A runtime may cut the job into one Job for each rack, whose index starts again at 0.
        variables.implied[_INDEX] = "$(LAUNCHER_NODE_RANK)"
        variables.fields[JOB_INDEX] = "LAUNCHER_NODE_RANK"
    else:
        variables.computed[_INDEX] = f"$((LAUNCHER_NODE_RANK % {group.pods}))"
    for label in ("job-index", "job-global-index"):
        variables.fields[_PREFIX + label] = "JOBSET_JOB_INDEX"
    variables.computed["JOBSET_JOB_INDEX"] = f"$((LAUNCHER_NODE_RANK / {group.pods}))"
    return variables
