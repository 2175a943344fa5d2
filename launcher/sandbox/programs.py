"""How each control plane program is configured. All of them run in the sandbox's folder."""

import json
from pathlib import Path
from typing import Any

KUBECONFIG = "kubeconfig"
POD_PROGRAMS = "bin"
"""A folder on the PATH of pods. It holds etcd."""
API_ADDRESS = "172.20.0.1"
"""Where pods find the API server: the first address of the Services' range."""

# etcd wants host:port even here, and makes a socket file of that name in its working directory,
# which only this user can enter.
_ETCD_CLIENTS = "unix://etcd:1"
_ETCD_PEERS = "unix://etcd:2"
_QPS = 2000

# The sandbox plays the node lifecycle controller. The others left out have nothing to act on, or
# would only add a write for every node or pod.
_CONTROLLERS_OFF = (
    "node-lifecycle-controller",
    "node-ipam-controller",
    "ttl-controller",
    "endpoints-controller",
    "endpointslice-mirroring-controller",
    "persistentvolume-attach-detach-controller",
    "horizontal-pod-autoscaler-controller",
    "certificatesigningrequest-signing-controller",
)


def kubeconfig(server: str, folder: Path, token: str, namespace: str = "default") -> str:
    # Given inline, the Python client would copy it to a file that a killed process leaves behind.
    cluster = {"server": server, "certificate-authority": str(folder / "ca.crt")}
    context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": context}],
    }
    return json.dumps(config, indent=2)


def write_settings(folder: Path, token: str) -> None:
    (folder / "tokens.csv").write_text(f'{token},admin,admin,"system:masters"\n')
    scheduler_config: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": KUBECONFIG, "qps": _QPS, "burst": _QPS},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
    }
    (folder / "scheduler.json").write_text(json.dumps(scheduler_config))


def flags(port: int, kubelet_port: int) -> dict[str, list[str]]:
    etcd = [
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD_CLIENTS}",
        f"--advertise-client-urls={_ETCD_CLIENTS}",
        f"--listen-peer-urls={_ETCD_PEERS}",
        f"--initial-advertise-peer-urls={_ETCD_PEERS}",
        f"--initial-cluster=default={_ETCD_PEERS}",
        "--unsafe-no-fsync",
    ]
    apiserver = [
        f"--etcd-servers={_ETCD_CLIENTS}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--endpoint-reconciler-type=none",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=172.20.0.0/16",
        "--allow-privileged",
        # Nodes name no kubelet port, so all of them get this one.
        f"--kubelet-port={kubelet_port}",
        "--kubelet-preferred-address-types=InternalIP",
        "--kubelet-certificate-authority=ca.crt",
        "--kubelet-client-certificate=server.crt",
        "--kubelet-client-key=server.key",
        # Simulated nodes are born Ready, and need no second write to lose a not-ready taint.
        "--disable-admission-plugins=TaintNodesByCondition",
        # etcd 3.4 cannot report the progress that streaming lists need.
        "--feature-gates=WatchList=false",
        "--profiling=false",
    ]
    controller_manager = [
        f"--kubeconfig={KUBECONFIG}",
        "--leader-elect=false",
        "--secure-port=0",
        f"--kube-api-qps={_QPS}",
        f"--kube-api-burst={_QPS}",
        f"--controllers=*,{','.join('-' + name for name in _CONTROLLERS_OFF)}",
        "--service-account-private-key-file=accounts.key",
        "--root-ca-file=ca.crt",
        "--flex-volume-plugin-dir=volume-plugins",
        "--pvclaimbinder-sync-period=2s",
    ]
    return {
        "etcd": etcd,
        "kube-apiserver": apiserver,
        "kube-scheduler": ["--config=scheduler.json", "--secure-port=0"],
        "kube-controller-manager": controller_manager,
    }
