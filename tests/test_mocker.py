"""What the sandbox starts in place of an engine, and how it installs Dynamo."""

import pytest

from launcher.sandbox import SandboxError, dynamo
from launcher.sandbox.dynamo_engine import mocker_flags


@pytest.mark.parametrize(
    ("flags", "name", "mode"),
    [
        ("--model-path m --tp-size 8 --disaggregation-mode prefill --node-rank 0", "m", "prefill"),
        ("--model m --served-model-name=chat --disaggregation-mode=decode", "chat", "decode"),
        ("--model m --served-model-name a --served-model-name b --model-impl x", "b", "agg"),
        ("--model m --disaggregation-mode prefill_and_decode", "m", "agg"),
        ("--model m --data-parallel-hybrid-lb --data-parallel-start-rank 0", "m", "agg"),
    ],
)
def test_a_leader_becomes_a_mocker_of_the_same_name_and_role(flags, name, mode):
    expected = {"--model-path=/files", f"--model-name={name}", f"--disaggregation-mode={mode}"}
    assert expected <= set(mocker_flags("/files", flags.split()))


@pytest.mark.parametrize("flags", ["--node-rank 11", "--headless", "--data-parallel-start-rank 4"])
def test_a_follower_runs_no_mocker(flags):
    assert mocker_flags("/files", ["--model", "m", *flags.split()]) is None


def test_a_failed_install_gives_one_error_and_leaves_nothing_to_be_taken_for_whole(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("sys.executable", "/bin/false")
    with pytest.raises(SandboxError, match="Could not make an environment for Dynamo: exit code 1"):
        dynamo.environment()
    assert [path.suffix for path in (tmp_path / "launcher").iterdir()] == [".lock"]
