"""From submit to Running, beside the floor, and what it costs in requests."""

from statistics import median

from e2e.bench.common import cluster, result_of, serving, start_child, submit, training
from launcher import Launcher


def one_rack(options):
    launches, floors = _in_turn(1, serving(1), options.runs)
    ours, floor = _medians(launches, floors)
    yield (
        "submit → Running, 1 rack",
        f"{ours:.2f} s",
        f"{floor:.2f} s",
        "≤ floor + 1 s",
        ours <= floor + 1,
    )
    yield _requests("1 rack", launches, racks=1, replicas=4)


def whole_fleet(options):
    racks = options.racks
    for kind, workload, replicas in (
        ("serving", serving(racks), 4 * racks),
        ("training", training(racks), racks),
    ):
        launches, floors = _in_turn(racks, workload, options.runs)
        ours, floor = _medians(launches, floors)
        cpu = median(launch["cpu"] for launch in launches)
        yield (
            f"submit → Running, {racks} racks, {kind}",
            f"{ours:.1f} s ({ours / floor:.2f} ×; {cpu:.1f} s of its own CPU)",
            f"{floor:.1f} s",
            "≤ 1.25 × floor",
            ours <= 1.25 * floor,
        )
        yield _requests(f"{racks} racks, {kind}", launches, racks, replicas)


def _in_turn(racks, workload, runs):
    """Each on a fresh sandbox, alternating, so that drift in the machine hits both alike."""
    launches, floors = [], []
    for _ in range(runs):
        for results, measure in ((floors, _floor), (launches, submit)):
            with cluster(racks) as sandbox:
                results.append(measure(sandbox, "default", workload))
    return launches, floors


def _floor(sandbox, namespace, workload):
    launcher = Launcher(kubeconfig=sandbox.kubeconfig, namespace=namespace)
    payload = {"objects": launcher.render(workload), "pods": launcher.plan(workload).pods}
    return result_of(start_child("floor", sandbox, namespace, payload))


def _medians(*samples):
    return [median(result["seconds"] for result in results) for results in samples]


def _requests(size, launches, racks, replicas):
    made, allowed = (
        median(r["requests"] for r in launches),
        18 * racks + 4 * replicas + 10 * racks + 60,
    )
    return f"API requests, {size}", f"{made:.0f}", "", f"≤ {allowed}", made <= allowed
