"""What needs no cluster: planning, and starting up."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from e2e.bench.common import peers, serving, training
from launcher import Fleet
from launcher.placement.hardware import described_cluster
from launcher.reconcile.prepare import prepare


def measure(options):
    def seconds(*works):
        """The median of each, taken in turns, so that drift in the machine hits all alike."""

        def once(work):
            started = time.perf_counter()
            work()
            return time.perf_counter() - started

        rounds = [list(map(once, works)) for _ in range(options.runs + 1)]
        return map(median, zip(*rounds[1:], strict=True))  # the first fills caches

    def planning(build, racks):
        workload = build(racks)
        survey = described_cluster(Fleet(racks=racks), "default", workload)
        return lambda: prepare(workload, workload.name, survey)[1].plan(0.0)

    def running(*command):
        return lambda: subprocess.run(command, check=True, capture_output=True)

    for build in (serving, training):
        large, small = seconds(planning(build, 640), planning(build, 64))
        yield (
            f"plan for 640 racks, {build.__name__}",
            f"{large:.2f} s ({large / small:.1f} ×)",
            f"{small:.3f} s for 64",
            "≤ 1 s and ≤ 12 ×",
            large <= min(1, 12 * small),
        )

    theirs = peers(options.peers)
    ours, torchx = seconds(
        running(Path(sys.executable).with_name("launcher"), "--help"),
        running(theirs / "torchx", "--help"),
    )
    yield (
        "`launcher --help`",
        f"{ours:.2f} s",
        f"{torchx:.2f} s",
        "≤ `torchx --help`",
        ours <= torchx,
    )
    ours, sdk = seconds(
        running(sys.executable, "-c", "from launcher import Training"),
        running(theirs / "python", "-c", "from kubeflow.trainer import TrainerClient"),
    )
    yield (
        "`from launcher import Training`",
        f"{ours:.2f} s ({ours / sdk:.2f} ×)",
        f"{sdk:.2f} s",
        "≤ 0.3 × importing `TrainerClient`",
        ours <= 0.3 * sdk,
    )
