"""What `reconcile` does about a service that has served, and is then drained or loses a rank."""

import pytest

from launcher import Disaggregated, Role
from launcher.kube.objects import format_time
from tests.world import World, rack

GRACE = 62


def serving(mode="elastic", nodes=2, prefill=1, spare_rack=6, **choices):
    roles = {"prefill": Role(replicas=prefill, nodes=nodes), "decode": Role(nodes=nodes)}
    fleet = rack("a", nodes * (prefill + 1)) | rack("b", spare_rack)
    world = World(Disaggregated(name="s", image="i", **roles), fleet, mode, **choices)
    world.serve()
    assert set(world.each("rack").values()) == {"a"}
    return world


def drain(world, *replicas):
    """Their controllers make the pods again, with no node to go to."""
    world.now += 5
    for name in replicas:
        world.cordon(*(pod["spec"]["nodeName"] for pod in world.pods_of(name)))
        world.create(name)
    world.settle()


@pytest.mark.parametrize("mode", ["barrier", "elastic"])
@pytest.mark.parametrize("runtime", ["native", "lws"])
@pytest.mark.parametrize(("nodes", "prefill"), [(2, 1), (1, 1), (2, 2)])
def test_a_service_leaves_a_drained_rack(mode, runtime, nodes, prefill):
    world = serving(mode, nodes, prefill, runtime=runtime)
    (old,) = world.launch.domains
    for name in world.launch.replicas:
        drain(world, name)
    world.settle(GRACE)
    assert set(world.each("rack").values()) == {"b"}
    ((new, size),) = world.launch.domains.items()
    assert new != old and (mode == "elastic" or size == nodes * (prefill + 1))
    world.serve()


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_barrier_domain_stays_for_as_long_as_one_member_serves(nodes):
    world = serving("barrier", nodes)
    drain(world, "decode-0")
    world.settle(10 * GRACE)
    assert world.each("rack") == {"prefill-0": "a", "decode-0": "a"}
    assert world.each("attempt")["prefill-0"] == 0

    pod = world.pods_of("prefill-0")[0]
    world.run(pod, pod["spec"]["nodeName"], ready=False)
    world.settle(1)
    assert world.each("attempt")["prefill-0"] == 0  # a probe may fail once
    world.settle(GRACE)
    assert world.each("rack") == {"prefill-0": "b", "decode-0": "b"}


def test_with_nowhere_to_go_a_pending_pod_is_left_to_come_back_by_itself():
    world = serving(nodes=1, spare_rack=0)
    drain(world, "decode-0")
    world.settle(10 * GRACE)
    assert world.each("attempt") == {"prefill-0": 0, "decode-0": 0}


def crash(world, rank=-1, container="main", ready=True):
    pod = world.pods_of("decode-0")[rank]
    ended = {"terminated": {"exitCode": 1, "finishedAt": format_time(world.now)}}
    status = {"name": container, "restartCount": 1, "state": {"running": {}}, "lastState": ended}
    world.run(pod, pod["spec"]["nodeName"], ready)
    pod["status"]["containerStatuses"] = [status]


@pytest.mark.parametrize(
    ("service", "crashes", "seen_after", "restarts"),
    [
        ({}, [{}], 0, 1),
        ({}, [{"rank": 0, "ready": False}], 0, 1),
        ({}, [{}], 3600, 1),
        ({}, [{"rank": 0}, {"rank": 1}], 1, 1),
        ({}, [{"rank": 0}, {"rank": 1}], 3600, 0),  # all started again, and found each other
        ({}, [{"container": "sidecar"}], 0, 0),
        ({"nodes": 1}, [{"ready": False}], 0, 0),
        ({"runtime": "lws"}, [{}], 0, 0),
        ({"rendering": 1}, [{}], 1, 1),
        ({"rendering": 1}, [{}], 3600, 0),
        ({"rendering": 1}, [{"ready": False}], 3600, 1),
    ],
)
def test_a_rank_that_crashes_restarts_its_replica(service, crashes, seen_after, restarts):
    world = serving(**service)
    for each in crashes:
        crash(world, **each)
    world.settle(seen_after)
    assert world.each("attempt") == {"prefill-0": 0, "decode-0": restarts}


def test_a_crash_before_it_served_does_not_count_even_in_the_same_second():
    world = World(Disaggregated(name="s", image="i", decode=Role(nodes=2)), rack("a", 2))
    world.settle()
    for pod, node in zip(world.pods, world.nodes, strict=True):
        world.run(pod, node)
    crash(world)
    world.settle(0.5)
    world.settle(5)
    assert world.launch.gangs["base"].served and world.each("attempt") == {"decode-0": 0}


def test_a_replica_that_crashes_whenever_it_serves_is_restarted_ever_more_slowly():
    world, lives = serving(), []
    for attempt in range(7):
        began = world.now
        while world.each("attempt")["decode-0"] == attempt:
            crash(world)
            world.settle(2)
        lives.append(world.now - began)
        world.serve()
    assert lives[0] == 2 and lives[3] >= 14 and 140 <= lives[6] <= 480
