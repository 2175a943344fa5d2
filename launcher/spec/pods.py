"""The settings of a pod, which a workload and each of its roles can give."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from launcher.kube.objects import merge
from launcher.kube.resources import GPU
from launcher.spec.base import Model, suggest
from launcher.spec.patches import Fragment, PodPatch
from launcher.spec.values import (
    Duration,
    EnvName,
    Image,
    LabelKey,
    LabelValue,
    ObjectName,
    OwnKey,
    Path,
    Quantity,
    SubPath,
    Text,
)

_BUILT_IN_RESOURCES = ("cpu", "memory", "ephemeral-storage")


class Volume(Model):
    """A persistent volume claim to mount. With `size`, it is created if it does not exist."""

    claim: ObjectName
    mount: Path
    read_only: bool = False
    sub_path: SubPath | None = None
    size: Quantity | None = None
    storage_class: ObjectName | None = None
    access_mode: Literal["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"] = "ReadWriteMany"
    keep: bool = True
    """Whether a claim that launcher created outlives the run."""

    @model_validator(mode="after")
    def _created_with_a_size(self) -> Self:
        if self.size is None and (self.storage_class or not self.keep):
            field = "storage_class" if self.storage_class else "keep"
            raise ValueError(f"`{field}` is for a claim that launcher creates, which needs `size`")
        return self


class Secret(Model):
    """An existing secret: all its keys as env, one `key` as `env`, or files under `mount`."""

    name: ObjectName
    key: Text | None = None
    env: EnvName | None = None
    mount: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_use(self) -> Self:
        if self.env and not self.key:
            raise ValueError("`env` needs the `key` whose value it takes")
        if self.mount and self.key:
            raise ValueError("give `mount` for files or `key` for one variable, not both")
        return self


class PodSettings(Model):
    """Set on a workload these apply to every role; a role adds to them or overrides them."""

    image: Image | None = None
    command: list[Text] | None = None
    """Replaces the image's or the engine's command. `$(NAME)` reads the pod's env."""
    args: list[Text] = Field(default_factory=list)
    """Added after the command."""
    env: dict[EnvName, Text] = Field(default_factory=dict)
    """Values are literal. Keep credentials in `secrets`: env is stored in the run's record."""
    secrets: list[Secret | ObjectName] = Field(default_factory=list)
    files: dict[Path, Text] = Field(default_factory=dict)
    """Path in the container to the file's text."""
    volumes: list[Volume] = Field(default_factory=list)
    resources: dict[LabelKey, Quantity] = Field(default_factory=dict)
    """Per pod, as both request and limit: cpu, memory, RDMA or EFA devices."""
    shared_memory: Quantity | None = None
    """A cap on /dev/shm, which GPU and training pods get without asking."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    tolerations: list[Fragment] = Field(default_factory=list)
    """Beyond the usual GPU and Arm taints, which are always tolerated."""
    labels: dict[OwnKey, LabelValue] = Field(default_factory=dict)
    annotations: dict[OwnKey, Text] = Field(default_factory=dict)
    priority_class: ObjectName | None = None
    termination_grace: Duration | None = None
    service_account: ObjectName | None = None
    pull_secrets: list[ObjectName] = Field(default_factory=list)
    startup_probe: Fragment | None = None
    """As Kubernetes writes it. It replaces the engine's; `{}` removes that."""
    readiness_probe: Fragment | None = None
    liveness_probe: Fragment | None = None
    pod_patch: PodPatch = Field(default_factory=dict)
    """`metadata` and `spec` merged over the pod template, whose container is named `main`."""

    @field_validator("secrets")
    @classmethod
    def _spell_out(cls, secrets: list[Secret | str]) -> list[Secret | str]:
        return [Secret(name=s) if isinstance(s, str) else s for s in secrets]

    @field_validator("resources")
    @classmethod
    def _known_resources(cls, resources: dict[str, str]) -> dict[str, str]:
        for name in resources:
            if name in (GPU, "gpu", "gpus"):
                raise ValueError("ask for GPUs with `gpus` or `gpus_per_node`")
            if not ("/" in name or name in _BUILT_IN_RESOURCES or name.startswith("hugepages-")):
                hint = suggest(name, _BUILT_IN_RESOURCES) or " A device is named like rdma/ib."
                raise ValueError(f"Kubernetes has no resource {name!r}.{hint}")
        return resources

    def under(self, role: PodSettings) -> PodSettings:
        """These settings with a role's on top: maps merge, lists join, the rest is replaced."""
        combined: dict[str, Any] = {}
        for name in PodSettings.model_fields:
            shared, own = getattr(self, name), getattr(role, name)
            if name == "pod_patch":
                combined[name] = merge(shared, own, keep_removals=True)
            elif name == "command" or name.endswith("_probe") or not isinstance(own, list | dict):
                combined[name] = shared if own is None else own
            elif isinstance(own, dict):
                combined[name] = shared | own
            else:
                combined[name] = shared + own if isinstance(shared, list) else own
        return PodSettings.model_construct(**combined)


def fits(name: str, value: Any) -> bool:
    """Whether that field of `PodSettings` takes this value."""
    try:
        PodSettings.model_validate({name: value})
    except ValidationError:
        return False
    return True
