"""Claim templates that are missing, or that belong to another ComputeDomain."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnose.phrases import event_evidence, refs, who
from launcher.diagnose.view import SnapshotView, grouped
from launcher.findings import Evidence, Finding
from launcher.kube import kinds, labels
from launcher.kube.kinds import Obj
from launcher.kube.objects import dig, is_deleting, labels_of, name_of, ref_of

_JUST_MADE = 1.0
_SLOW_CONTROLLER = 60.0  # at its default rate it needs 17 s for 32 domains
_SURE_AFTER = 60.0


def template_of(domain: Obj) -> str:
    return str(dig(domain, "spec", "channel", "resourceClaimTemplate", "name", default=""))


def by_template(pods: list[Obj]) -> dict[str, list[Obj]]:
    users: dict[str, list[Obj]] = {}
    for pod in pods:
        for claim in pod["spec"].get("resourceClaims") or ():
            if name := claim.get("resourceClaimTemplateName"):
                users.setdefault(name, []).append(pod)
    return users


def findings(view: SnapshotView) -> Iterator[Finding]:
    snapshot = view.snapshot
    users = by_template([*view.unbound, *view.starting])
    domains = grouped(snapshot.all(kinds.COMPUTE_DOMAIN), template_of)
    templates = {name_of(template): template for template in snapshot.all(kinds.CLAIM_TEMPLATE)}
    claims = {name_of(claim): claim for claim in snapshot.all(kinds.RESOURCE_CLAIM)}
    for name in {**users, **domains}:
        pods, rivals = users.get(name, []), domains.get(name, [])
        if template := templates.get(name):
            yield from filter(None, (_stale(template, each, pods, claims) for each in rivals))
        elif finding := _missing(view, name, rivals[0] if rivals else None, pods):
            yield finding


def _missing(view: SnapshotView, name: str, domain: Obj | None, pods: list[Obj]) -> Finding | None:
    pods = [pod for pod in pods if not dig(pod, "status", "resourceClaimStatuses")]
    event = view.last_event(pods[0], "FailedResourceClaimCreation") if pods else None
    if not event and kinds.CLAIM_TEMPLATE not in view.snapshot.objects:
        return None
    if domain and not is_deleting(domain):
        if view.age(domain) < _SLOW_CONTROLLER:
            return None
        return Finding(
            "claim-template-missing",
            f"The ComputeDomain {name_of(domain)} exists, but NVIDIA's controller has not made "
            f"its claim template {name}.",
            "Ask an administrator whether the DRA driver's controller is running; only its log "
            "says what is wrong.",
            True,
            (Evidence(ref_of(domain), f"no ResourceClaimTemplate {name}"),),
            refs([*pods, domain]),
        )
    age = max(map(view.age, pods), default=0.0)
    if age < _JUST_MADE:
        return None
    return Finding(
        "claim-template-missing",
        f"{who(pods)} cannot be placed: the claim template {name} does not exist.",
        f"Create the ComputeDomain whose channel.resourceClaimTemplate.name is {name}, "
        f"in namespace {view.snapshot.namespace}, or correct the name.",
        age < _SURE_AFTER,
        (event_evidence(event) if event else Evidence(ref_of(pods[0]), f"claims from {name}"),),
        refs(pods),
    )


def _stale(template: Obj, domain: Obj, pods: list[Obj], claims: dict[str, Obj]) -> Finding | None:
    owner, uid = labels_of(template).get(labels.DOMAIN_UID), domain["metadata"].get("uid")
    if is_deleting(domain) or is_deleting(template):
        return None
    if owner != uid:
        return Finding(
            "claim-template-stale",
            f"The claim template {name_of(template)} was not made for the ComputeDomain "
            f"{name_of(domain)}, so pods that use it cannot join that domain.",
            "Delete the template, or the ComputeDomain that owns it, and then the pods; "
            "or give this domain's template another name.",
            False,
            (Evidence(ref_of(template), f"made for domain {owner or 'none'}, not {uid}"),),
            refs([*pods, domain]),
        )
    # A claim keeps the domain's UID, and a pod its claim.
    old = [pod for pod in pods if claims and _claimed_domain(pod, claims) not in (None, uid)]
    if not old:
        return None
    return Finding(
        "claim-template-stale",
        f"{who(old)} cannot join the ComputeDomain {name_of(domain)}: it was deleted and made "
        "again after the claims were made.",
        "Delete the pods, so that they are made again with new claims.",
        False,
        (Evidence(ref_of(old[0]), f"claims domain {_claimed_domain(old[0], claims)}, not {uid}"),),
        refs(old),
    )


def _claimed_domain(pod: Obj, claims: dict[str, Obj]) -> str | None:
    for status in dig(pod, "status", "resourceClaimStatuses", default=()):
        claim = claims.get(status.get("resourceClaimName"))
        for config in dig(claim, "spec", "devices", "config", default=()):
            if uid := dig(config, "opaque", "parameters", "domainID"):
                return str(uid)
    return None
