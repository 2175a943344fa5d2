"""What can be told from the plan alone: a base gang that never fits, and a wait-for cycle."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from launcher.findings import Evidence, Finding
from launcher.kube.snapshot import Snapshot
from launcher.placement.assignment import place
from launcher.placement.causes import no_node, small_nodes, unknown_racks
from launcher.placement.cycles import Wait, find_cycle
from launcher.placement.fit import emptied
from launcher.placement.pool import Floor, need_of
from launcher.plan.roles import TRAINER, WORKER_ROLES, Shape
from launcher.spec.workloads import Disaggregated
from launcher.state.run import BASE, Launch, Replica
from launcher.words import count


def best_floor(launch: Launch, snapshot: Snapshot) -> Floor:
    """The most that waiting could bring."""
    if snapshot.nodes is None or launch.choices.autoscaler != "none":
        return Floor.imagined(launch)
    return Floor.survey(launch, emptied(snapshot))


def required(launch: Launch) -> list[Replica]:
    """The replicas without which the launch does not start."""
    everything = launch.workload.placement == "one-rack"
    return [r for r in launch.replicas.values() if everything or r.gang == BASE]


def never_fits(launch: Launch, snapshot: Snapshot) -> Finding | None:
    """The arithmetic, and the nearest shape that would fit. `launch` has no seats yet."""
    replicas = required(launch)
    if len(place(launch, replicas, best_floor(launch, snapshot))) == len(replicas):
        return None
    if snapshot.nodes is not None and launch.choices.autoscaler == "none":
        racks = set(filter(None, map(snapshot.rack_of, snapshot.nodes)))
        if unknown := unknown_racks(launch, racks):
            return _never(*unknown)
    floor = best_floor(launch, snapshot)
    shapes = [s for s in launch.shapes.values() if any(r.role == s.role for r in replicas)]
    spaces = {shape.role: _spaces(shape, floor) for shape in shapes}
    where = "the largest rack" if launch.choices.racked else "the cluster"
    for shape in shapes:
        if shape.pods > (most := max(spaces[shape.role], default=0)):
            part = "segment" if shape.role == TRAINER else f"{shape.role} replica"
            if not most and (why := no_node(shape, floor)):
                return _never(f"No node can take a pod of a {part}: {why[0]}.", why[1])
            return _never(
                f"A {part} needs {_pods(shape, shape.pods)}{' in one rack' * shape.in_rack}, but "
                f"{where} has room for {most}, even when empty.{small_nodes(shape, floor)}",
                _smaller(shape, spaces[shape.role], launch),
            )
    workers = [shape for shape in shapes if shape.role in WORKER_ROLES] or shapes
    counts = {s.role: sum(r.role == s.role for r in replicas) for s in workers}
    total = sum(counts[s.role] * s.pods for s in workers)
    parts = " + ".join(f"{counts[s.role]} × {s.pods} {s.role}" for s in workers)
    largest = max(workers, key=lambda shape: shape.pods)
    sizes = sorted(filter(None, spaces[largest.role]), reverse=True)
    if launch.workload.placement == "one-rack":
        return _never(
            f'placement="one-rack" needs {parts} = {total} pods in one rack, but {where} has room '
            f"for {sizes[0]}, even when empty.{small_nodes(largest, floor)}",
            f"Drop `placement`, or use {_nearest(launch, snapshot, replicas)}.",
        )
    listed = ", ".join(map(str, sizes[:8])) + (", …" if len(sizes) > 8 else "")
    room = f"the {count(len(sizes), 'rack')} ({listed})" if launch.choices.racked else "the cluster"
    apart = ", one replica to a rack" if launch.workload.exclusive != "none" else ""
    nearest = (
        _smaller(largest, sizes, launch)
        if largest.role == TRAINER
        else f"Use {_nearest(launch, snapshot, replicas)}."
    )
    return _never(
        f"The base gang needs {parts} = {total} pods{apart}, which {room} with room for "
        f"{sum(sizes)} cannot hold, even when empty.{small_nodes(largest, floor)}",
        nearest,
    )


def _never(cause: str, fix: str) -> Finding:
    return Finding("never-fits", cause, fix, False)


def _spaces(shape: Shape, floor: Floor) -> list[int]:
    need = need_of(shape)
    racks = floor.racks.values() if shape.role in WORKER_ROLES else [floor.rooms]
    return [sum(room.fits(need) for room in rooms) for rooms in racks]


def _pods(shape: Shape, pods: int) -> str:
    noun = count(pods, "node" if shape.claims else "pod")
    return f"{noun} of {count(shape.gpus, 'GPU')}" if shape.gpus else noun


def _smaller(shape: Shape, spaces: list[int], launch: Launch) -> str:
    most = max(spaces, default=0)
    if not most:
        return "Add nodes that suit it, or name the cluster's autoscaler with `autoscaler=`."
    if shape.role != TRAINER:
        size = f"gpus={most * shape.gpus}" if shape.gpus else f"nodes={most}"
        return f"The largest {shape.role} replica that fits is {size}."
    nodes = shape.pods * shape.replicas
    limit = 1 if launch.workload.exclusive != "none" else nodes

    def holds(segment: int) -> int:
        return sum(min(space // segment, limit) for space in spaces) * segment

    for segment in range(min(most, shape.pods - 1), 1, -1):
        if nodes % segment == 0 and holds(segment) >= nodes:
            return f"It fits with segment={segment}."
    segment = min(shape.pods, most)
    return f"The nearest job that fits is nodes={min(holds(segment), nodes)}, segment={segment}."


def _nearest(launch: Launch, snapshot: Snapshot, replicas: list[Replica]) -> str:
    """The most replicas that fit, shedding those of the most numerous role."""
    one_rack = launch.workload.placement == "one-rack"
    kept = [replace(r, gang=BASE) for r in replicas if r.role in WORKER_ROLES]

    def fits(length: int) -> bool:
        return bool(place(launch, kept[:length], best_floor(launch, snapshot)))

    roles = len({r.role for r in kept})
    low, high = roles - 1, len(kept)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    if low < roles:
        return "smaller replicas: not even one of each role fits"
    field = "replicas" if one_rack or launch.choices.single_gang else "min_available"
    names = dict.fromkeys(r.role for r in kept)
    return " and ".join(f"{n}.{field}={sum(r.role == n for r in kept[:low])}" for n in names)


def wait_cycle(launch: Launch) -> Finding | None:
    """`launch` has its seats."""
    cycle = find_cycle(waits(launch))
    if not cycle:
        return None
    return Finding(
        "wait-cycle",
        f"This launch would wait for itself: {'; '.join(map(str, cycle))}.",
        'Use release_on="scheduled", or put every replica in the base gang with `min_available`.',
        False,
        tuple(Evidence(wait.waiter, f"waits for {wait.target}: {wait.because}") for wait in cycle),
    )


def waits(launch: Launch) -> Iterator[Wait]:
    """Who waits for whom, from creation to Ready."""
    workload = launch.workload
    on_ready = isinstance(workload, Disaggregated) and workload.release_on == "ready"
    for gang, members in launch.members().items():
        ready, scheduled = f"{gang} being Ready", f"{gang} being scheduled"
        yield Wait(ready, scheduled, "pods start once bound")
        if gang != BASE:
            target = f"{BASE} being {'Ready' if on_ready else 'scheduled'}"
            yield Wait(scheduled, target, "its gate is lifted then")
        for number in {r.domain for r in members if r.domain}:
            if launch.choices.barrier:
                domain = f"the domain of {count(launch.domains[number], 'node')} (#{number})"
                yield Wait(ready, domain, "in barrier mode no pod starts until all nodes join")
                yield Wait(domain, scheduled, "its pods are among those nodes")
