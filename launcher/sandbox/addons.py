"""What the sandbox's cluster has installed: the DRA driver, and storage classes."""

from launcher.kube import kinds
from launcher.kube.claims import CHANNEL_CLASS
from launcher.kube.kinds import Obj
from launcher.kube.labels import CHANNEL_DRIVER
from launcher.sandbox import crds
from launcher.sandbox.settings import DRIVER_NAMESPACE, Settings

DRIVER_CONTROLLER = "nvidia-dra-driver-gpu-controller"
DOMAIN_CRD = "computedomains.resource.nvidia.com"

FILE_PROVISIONER = "files.sandbox.rack-launcher"
DISK_PROVISIONER = "disks.sandbox.rack-launcher"


def device_classes() -> list[Obj]:
    attributes = f"device.attributes['{CHANNEL_DRIVER}']"
    tests = {
        CHANNEL_CLASS: f"{attributes}.type == 'channel' && {attributes}.id == 0",
        "compute-domain-daemon.nvidia.com": f"{attributes}.type == 'daemon'",
    }
    ours = f"device.driver == '{CHANNEL_DRIVER}'"
    return [
        kinds.DEVICE_CLASS.new(
            name, spec={"selectors": [{"cel": {"expression": f"{ours} && {test}"}}]}
        )
        for name, test in tests.items()
    ]


def driver_controller(settings: Settings) -> Obj:
    """The Deployment from which a client learns the driver's release and mode."""
    selector = {"nvidia-dra-driver-gpu-component": "controller"}
    container: Obj = {
        "name": "compute-domain",
        "image": f"nvidia/k8s-dra-driver-gpu:v{settings.driver_version}",
    }
    if settings.domain_mode == "barrier" and not predates_gates(settings):
        gates = "ComputeDomainCliques=false,IMEXDaemonsWithDNSNames=false,"
        container["env"] = [{"name": "FEATURE_GATES", "value": gates}]
    labels = {
        "app.kubernetes.io/name": "nvidia-dra-driver-gpu",
        "app.kubernetes.io/instance": "nvidia-dra-driver-gpu",
        "app.kubernetes.io/version": settings.driver_version,
    }
    return kinds.DEPLOYMENT.new(
        DRIVER_CONTROLLER,
        DRIVER_NAMESPACE,
        metadata={"labels": labels},
        spec={
            "replicas": int(settings.domain_controller),
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": selector},
            "template": {"metadata": {"labels": selector}, "spec": {"containers": [container]}},
        },
    )


def predates_gates(settings: Settings) -> bool:
    """Release 25.3 has only barrier mode, and holds each pod until the whole domain is Ready."""
    return settings.driver_version.startswith("25.3.")


def domain_crd() -> Obj:
    text, number = {"type": "string"}, {"type": "integer"}
    readiness = {"type": "string", "enum": ["Ready", "NotReady"], "default": "NotReady"}
    channel = _object(
        ["resourceClaimTemplate"],
        resourceClaimTemplate=_object(["name"], name=text),
        allocationMode={"type": "string", "enum": ["Single", "All"], "default": "Single"},
    )
    spec = _object(["channel"], channel=channel, numNodes=number | {"default": 0, "minimum": 0})
    spec["x-kubernetes-validations"] = [
        {"rule": "self == oldSelf", "message": "A computeDomain.spec is immutable"}
    ]
    member = _object(
        ["name"], name=text, ipAddress=text, cliqueID=text, index=number, status=readiness
    )
    status = _object(["status"], status=readiness, nodes={"type": "array", "items": member})
    return crds.define(kinds.COMPUTE_DOMAIN, "Namespaced", _object([], spec=spec, status=status))


def _object(required: list[str], /, **properties: Obj) -> Obj:
    return {"type": "object", "required": required, "properties": properties}


def storage_classes() -> list[Obj]:
    """`shared` (the default) allows ReadWriteMany; a `zonal` volume serves one node in one zone."""
    classes = [
        kinds.STORAGE_CLASS.new(name + suffix, provisioner=provisioner, volumeBindingMode=mode)
        for name, provisioner in (("shared", FILE_PROVISIONER), ("zonal", DISK_PROVISIONER))
        for suffix, mode in (("", "Immediate"), ("-on-demand", "WaitForFirstConsumer"))
    ]
    classes[0]["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return classes
