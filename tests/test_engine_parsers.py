"""Rendered flags through the engines' own parsers. It installs about 2 GB on first use."""

import json
import os
from pathlib import Path

import pytest

from launcher import Disaggregated, Role, load
from launcher.render.engines.spelling import read_flags
from tests.parsers import parse
from tests.test_engines import OWN_ARGS, argv, container, launch_of

pytestmark = [
    pytest.mark.skipif(not os.environ.get("LAUNCHER_E2E_FULL"), reason="set LAUNCHER_E2E_FULL=1"),
    pytest.mark.timeout(3600),
]

ROOT = Path(__file__).parent.parent
EXAMPLES = ["deepseek_r1", "eight_gpu_nodes", "three_racks", "vllm_gb200"]
FILES = [*(f"examples/{name}.py" for name in EXAMPLES), "templates/starters/serving.yaml"]
LAYOUTS = [
    Role(gpus=1),
    Role(gpus=4, dp=2),
    Role(gpus=4, dp=4, ep=4),
    Role(gpus=8),
    Role(gpus=8, pp=2),
    Role(gpus=8, ep=8),
    Role(gpus=16, dp=2, ep=16),
    Role(gpus=16, dp=8, ep=16),
    Role(gpus=48, dp=48, ep=48),
]
SETTINGS = {
    "sglang": ["tp_size", "dp_size", "ep_size", "nnodes", "node_rank", "enable_dp_lm_head"],
    "vllm": [
        "tensor_parallel_size",
        "data_parallel_size",
        "data_parallel_start_rank",
        "enable_expert_parallel",
        "enable_cumem_allocator",
    ],
}


def launches(engine):
    for service in (load(ROOT / file) for file in FILES):
        assert isinstance(service, Disaggregated)
        if service.engine == engine:
            yield launch_of(engine, service.decode, prefill=service.prefill, args=service.args)
    for role in LAYOUTS:
        yield launch_of(engine, role)
        yield launch_of(engine, role, prefill=role)
    for own_engine, args, *_ in OWN_ARGS:
        if own_engine == engine and "--config" not in args:
            role = Role(gpus=8, dp=8, ep=8)
            yield launch_of(engine, role, prefill=role, args=args.split())


@pytest.mark.parametrize("engine", SETTINGS)
def test_the_engine_reads_every_command_as_launcher_does(engine, tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "config.json").write_text(json.dumps({"model_type": "llama"}))
    commands = [
        argv(container(launch, role, rank))[3:]
        for launch in launches(engine)
        for role in launch.roles.keys() & {"prefill", "decode"}
        for rank in {0, launch.roles[role].pods - 1}
    ]
    *results, control = parse(engine, [*commands, [*commands[0], "--no-such-flag"]], tmp_path)
    assert "refused" in control
    for words, result in zip(commands, results, strict=True):
        assert "refused" not in result, words
        flags = read_flags(engine, words)
        for name in SETTINGS[engine]:
            if (ours := flags.get(name.replace("_", "-"))) is not None:
                assert str(result[name]) == str(ours), (name, words)
    print(f"{engine} accepted {len(commands)} commands")
