"""Memory and CPU in a cluster that is full of other people's pods."""

import json
import math
import re
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from e2e.bench.common import cluster, result_of, start_child, submit, training
from e2e.runs import quiet
from e2e.support import pod
from launcher import Launcher
from launcher.kube import kinds
from launcher.spec.document import to_document

_PODS_PER_NODE = 100
_EVENTS_PER_POD = 5


def measure(options):
    racks, count = options.racks, options.pods
    with cluster(racks) as sandbox:
        launcher = Launcher(kubeconfig=sandbox.kubeconfig)

        def peak():
            result = submit(sandbox, "default", training(racks))
            launcher.delete("train", on_event=quiet)
            return result["peak"]

        alone = peak()
        yield from _waiting(sandbox, count)
        among = median(peak() for _ in range(options.runs))
    yield (
        f"peak memory, {racks}-rack launch among {count:,} other pods",
        f"{among:.0f} MB",
        f"{alone:.0f} MB with none (one run)",
        "≤ 250 MB, nearly flat",
        among <= min(250, 1.25 * alone),
    )


def _waiting(sandbox, count):
    """One submit waits for a rack that is taken, while the other pods are made and then changed."""
    api, namespace = sandbox.api, sandbox.add_namespace("others")
    sandbox.configure(namespace=namespace, pull=math.inf)
    hosts = sandbox.add_nodes("crowd", -(-count // _PODS_PER_NODE), gpus=0)
    sandbox.fill_rack("r000", 1)
    stuck = training(1).model_copy(update={"name": "stuck", "racks": ["r000"]})
    child = start_child("wait", sandbox, "default", to_document(stuck))

    def sample():
        child.stdin.write("\n")
        child.stdin.flush()
        return json.loads(child.stdout.readline())

    def create(n):
        api.create(pod(f"p{n}", namespace, gpus=0, nodeName=hosts[n // _PODS_PER_NODE]))

    def touch(n):
        api.patch(
            kinds.POD, f"p{n % count}", namespace, {"metadata": {"annotations": {"n": str(n)}}}
        )

    sample()
    time.sleep(3)  # until it has said why it waits
    first, before = sample(), _pod_writes(api)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, range(count)))
        full = sample()
        list(pool.map(touch, range(_EVENTS_PER_POD * count - (_pod_writes(api) - before))))
    last, events = sample(), _pod_writes(api) - before
    time.sleep(30)
    idle = sample()
    result_of(child)
    Launcher(kubeconfig=sandbox.kubeconfig).delete("stuck", on_event=quiet)
    sandbox.free_rack("r000")

    def share(start, end):
        return (end["cpu"] - start["cpu"]) / (end["time"] - start["time"])

    yield (
        f"memory of a waiting submit after {events:,} pod events (one run)",
        f"{last['rss']:.0f} MB",
        f"{first['rss']:.0f} MB at first, {full['rss']:.0f} MB once the {count:,} pods exist",
        "flat",
        last["rss"] <= 1.05 * full["rss"],
    )
    yield (
        "its share of a core (one run)",
        f"{share(first, last):.1%} at {events / (last['time'] - first['time']):.0f} events/s",
        f"{share(last, idle):.1%} with none",
        "idle (≤ 15% and ≤ 3%)",
        share(first, last) <= 0.15 and share(last, idle) <= 0.03,
    )
    made = idle["requests"] - first["requests"]
    yield "its requests, lease and watch renewals aside", str(made), "", "none", made == 0


def _pod_writes(api):
    """By the API server's own count."""
    metrics = api.open("/metrics", {}, seconds=60).read().decode()
    counted = (
        r'apiserver_request_total\{code="20.".*resource="pods".*verb="(?:POST|PATCH|PUT)".*\} (\S+)'
    )
    return int(sum(map(float, re.findall(counted, metrics))))
