"""The model check on a cluster, and against a Hub on loopback."""

import json

import pytest

from launcher import Disaggregated, Refused, Role
from launcher.kube import kinds
from launcher.spec.document import to_document
from tests.model import configs, hub


def service(gpus, model="org/llama", **fields):
    decode = Role(gpus=gpus)
    return Disaggregated(name="s", image="i", engine="vllm", model=model, decode=decode, **fields)


def test_only_what_is_about_to_start_is_checked(sandbox, api, launcher, tmp_path):
    sandbox.add_rack("a", 2)
    (file := tmp_path / "config.json").write_text(json.dumps(configs.LLAMA_70B))
    checked = service(3, model_config_file=file)
    for call in (launcher.preflight, launcher.submit):
        with pytest.raises(Refused) as refusal:
            call(checked)
        assert refusal.value.findings[0].code == "model-mismatch"
    assert launcher.list() == api.list(kinds.POD, launcher.namespace) == []

    def pods():
        return {pod["metadata"]["uid"] for pod in api.list(kinds.POD, launcher.namespace)}

    run = launcher.submit(service(3, model_config_file=file, model_check=False))
    before = pods()
    launcher.preflight(checked)
    launcher.submit(checked)
    with pytest.raises(Refused, match="64 attention heads"):
        launcher.submit(checked.model_copy(update={"port": 81}), replace=True)
    assert pods() == before
    assert run.restart().phase == "Running"


def test_the_config_comes_from_the_hub_and_then_from_its_cache(sandbox, api, cli, tmp_path):
    sandbox.add_rack("a", 1)
    small = {"metadata": {"labels": {"nvidia.com/gpu.memory": "23028"}}}
    api.patch(kinds.NODE, "a-01", None, small)

    def plan(model, *options, expect):
        text = json.dumps(to_document(service(3 if options else 1, model)))
        done = cli("plan", "-", "-o", "json", *options, input=text, env=env, expect=expect)
        return done.stdout

    with hub.serving({"org/llama": configs.LLAMA_70B}, tmp_path / "cache") as (env, asked):
        assert "planned offline" in plan("org/llama", "--racks", 1, expect=0)
        assert asked == []
        assert "of each GPU's 22 GiB" in plan("org/llama", expect=1)
        asked.clear()
        assert "64 attention heads" in plan("org/llama", "--racks", 1, expect=1)
        assert asked == []
        assert "skipped: the Hugging Face Hub did not give" in plan("org/absent", expect=0)
        assert "skipped: the Hugging Face Hub did not answer" in plan("org/hangs", expect=0)
