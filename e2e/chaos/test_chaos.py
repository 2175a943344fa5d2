"""Seeded mixes of every fault, and a kill after each write."""

import itertools
import os

import pytest

from e2e.chaos.harness import LANES, Harness
from e2e.chaos.story import MODES, Act, Story
from e2e.support import FULL

pytestmark = pytest.mark.timeout(3600 if FULL else 600)


def seeds():
    if chosen := os.environ.get("LAUNCHER_CHAOS_SEEDS"):
        return [int(seed) for seed in chosen.split(",")]
    return range(300 if FULL else 8)


@pytest.mark.parametrize("mode", MODES)
def test_seeded_runs(mode, sandbox, new_namespace, tmp_path):
    stories = [story for story in map(Story.of, seeds()) if story.mode == mode]
    if not stories:
        pytest.skip(f"none of these seeds is in {mode} mode")
    harness = Harness(sandbox, new_namespace, tmp_path, mode, min(len(stories), LANES))
    harness.play(stories)
    print(mode, dict(sorted(harness.tally.items())))


@pytest.mark.parametrize("mode", MODES if FULL else MODES[1:])
def test_a_kill_after_any_write_is_put_right_by_the_same_command(
    mode, sandbox, new_namespace, tmp_path
):
    def story(shape, n):
        act = Act(((n, "kill"),))
        return Story(f"kill{n}-{shape}", mode, shape, launch=act, delete=act)

    shapes = ("service", "two-rack-job")
    harness = Harness(sandbox, new_namespace, tmp_path, mode, LANES if FULL else 4)
    for first in itertools.count(1, LANES):
        numbers = range(first, first + LANES) if FULL else (2, 9)
        plays = harness.play([story(shape, n) for shape in shapes for n in numbers])
        killed = [verb for play in plays for verb, ends in play.ended.items() if "killed" in ends]
        harness.tally.update(f"{verb} killed" for verb in killed)
        # It is over once n is past the last write of a launch.
        shapes = {play.story.shape for play in plays if "killed" in play.ended["submit"]}
        if not (FULL and shapes):
            break
    assert harness.tally["submit killed"] and harness.tally["delete killed"]
    print(mode, dict(sorted(harness.tally.items())))
