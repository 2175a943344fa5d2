"""The model check, through `plan` on a described fleet."""

import json
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from launcher import Disaggregated, Fleet, Launcher, Refused, Role, load
from launcher.model import check_model
from launcher.placement.hardware import described_cluster
from launcher.reconcile.prepare import prepare
from tests.model import configs as c

ROOT = Path(__file__).parents[2]
GB200, H200, H100 = "189471", "143771", "81559"
WIDE = "--moe-a2a-backend deepep --enable-dp-lm-head --moe-dense-tp-size 1"
SPARE = "--ep-num-redundant-experts 32"


def role(gpus, args="", **fields):
    return Role(gpus=gpus, args=shlex.split(args), **fields)


def wide(gpus, args="", **fields):
    return role(gpus, args, dp=gpus, ep=gpus, **fields)


def own(gpus, script, **fields):
    return Role(gpus=gpus, command=["bash", "-lc", script], **fields)


def sglang(gpus, args):
    """With none of launcher's own flags."""
    return role(gpus, f"--model-path org/m {args}", command=["python3", "-m", "dynamo.sglang"])


@pytest.fixture
def service(tmp_path):
    def make(config, engine, decode, prefill=None, **fields):
        (file := tmp_path / "config.json").write_text(json.dumps(config))
        fields = {"model": "org/m", "model_config_file": file, **fields}
        return Disaggregated(
            name="s", image="i", engine=engine, decode=decode, prefill=prefill, **fields
        )

    return make


def verdict(workload, *memory, node_gpus=4):
    """`refused: ...`, or the notes. `memory` labels the fleet's nodes in turn."""
    survey = described_cluster(Fleet(racks=4, gpus_per_node=node_gpus), "team", workload)
    nodes = {
        name: replace(
            node, labels={**node.labels, "nvidia.com/gpu.memory": memory[n % len(memory)]}
        )
        for n, (name, node) in enumerate(survey.snapshot.nodes.items())
        if memory
    }
    survey = replace(survey, snapshot=replace(survey.snapshot, nodes=survey.snapshot.nodes | nodes))
    launch, _ = prepare(workload, "s", survey)
    try:
        return " ".join(check_model(launch, survey))
    except Refused as refusal:
        assert {finding.code for finding in refusal.findings} == {"model-mismatch"}
        return f"refused: {' '.join(map(str, refusal.findings))}"


def assert_verdict(expected, found):
    assert re.match(expected, found) if expected else not found, found


def test_48_gpus_need_redundant_experts_and_both_plan_and_render_say_so(service):
    workload = service(c.R1, "sglang", wide(48, f"{WIDE} --ep-num-redundant-experts 0"))
    for call in (Launcher().plan, Launcher().render):
        with pytest.raises(Refused, match="256 experts cannot be split 48 ways") as refusal:
            call(workload, fleet=Fleet())
    fix = refusal.value.findings[0].fix
    assert f"Add `{SPARE}`" in fix
    assert "gpus=32, dp=32, ep=32; gpus=64, dp=64, ep=64." in fix
    assert Launcher().plan(workload.model_copy(update={"model_check": False}), fleet=Fleet())


DP32 = "--tp 32 --dp 32 --ep 32 --enable-dp-attention"
DP48 = f"--tp 48 --dp 48 --enable-dp-attention {SPARE} --moe-a2a-backend deepep"
LAYOUTS = [
    (c.R1, "sglang", wide(48, f"{WIDE} {SPARE}"), ""),
    (c.R1, "sglang", wide(48, f"{WIDE} --ep-num-redundant-experts 16"), "refused.*16 redundant"),
    (c.R1, "sglang", sglang(48, DP48), "refused.*vocabulary.*Add `--enable-dp-lm-head`"),
    (c.R1, "sglang", sglang(32, f"{DP32} --moe-dense-tp-size 1"), "refused.*shared.* 64, .*deepep"),
    (c.R1, "sglang", sglang(32, f"{DP32} --moe-a2a deepep"), "refused.*dense.*576.*dense-tp-size"),
    (c.R1_FP4, "sglang", sglang(32, DP32), ""),
    (c.R1, "sglang", role(12), "refused.*128 attention heads cannot be split 12 ways"),
    (c.R1, "sglang", role(16), ""),
    (c.R1, "sglang", role(32), "refused.*each expert.*FP8 block"),
    (c.R1, "sglang", wide(8, "--dp-size 3"), "refused.*3 does not divide --tp-size 8"),
    (c.R1, "vllm", wide(48), ""),
    (c.R1, "vllm", wide(48, "--enable-eplb"), "refused.*num_redundant_experts 32`"),
    (c.R1, "vllm", wide(48, "--enable_eplb --eplb-config.num_redundant_experts=32"), ""),
    (c.R1, "vllm", wide(48, """--enable-eplb --eplb-config '{"num_redundant_experts":32}'"""), ""),
    (c.R1, "vllm", wide(48, "--no-enable-expert-parallel"), "refused.*each expert is 2048"),
    (c.R1, "trtllm", role(3), "decode may fail.*128 attention heads"),
    (c.QWEN3_235B, "sglang", role(4), ""),
    (c.QWEN3_235B, "sglang", role(8), "refused.*that is 192.*gpus=8, ep=8; gpus=4"),
    (c.QWEN3_235B, "sglang", role(8, ep=2), ""),
    (c.QWEN3_235B, "vllm", role(8), "decode may fail.*that is 192"),
    (c.QWEN25_14B, "vllm", role(8), ""),
    (c.QWEN25_14B, "vllm", role(20), "refused.*8 KV heads"),
    (c.LLAMA_70B, "vllm", role(12), "refused.*64 attention heads.*gpus=8; gpus=16\\."),
    (c.LLAMA_70B, "vllm", role(12, pp=3), ""),
    (c.LLAMA_70B, "vllm", role(4, ep=4), "refused.*no experts.*work: gpus=4;"),
    (c.LLAMA_70B, "sglang", role(16), ""),
    (c.LLAMA_70B, "sglang", role(4, "--tp 8"), "decode may not start.*needs 8 GPUs, and it has 4"),
    (c.MIXTRAL, "sglang", role(8, ep=8), ""),
    (c.MIXTRAL, "sglang", role(16, "--ep-num-redundant-experts 8", ep=16), "refused.*8 experts c"),
    (c.GPT_OSS, "sglang", wide(12), "refused.*128 experts"),
    (c.LLAMA4_SCOUT, "vllm", role(8), ""),
    (c.LLAMA4_SCOUT, "vllm", role(16), "refused.*40 attention heads"),
    (c.R1 | {"model_type": "new"}, "sglang", sglang(48, DP48), "decode may fail.*vocabulary"),
]


@pytest.mark.parametrize(("config", "engine", "decode", "expected"), LAYOUTS)
def test_layouts(service, config, engine, decode, expected):
    assert_verdict(expected, verdict(service(config, engine, decode)))


@pytest.mark.parametrize("engine", ["sglang", "vllm"])
@pytest.mark.parametrize("config", [c.R1, c.QWEN3_235B, c.QWEN25_14B, c.MIXTRAL, c.LLAMA4_SCOUT])
def test_whatever_a_refusal_advises_is_accepted(service, config, engine):
    followed = 0
    for asked in (role(3), role(12), role(24, dp=2), role(24, pp=2), wide(12), wide(48)):
        found = verdict(service(config, engine, asked))
        advised = [
            asked.model_copy(update={"args": flags.split()})
            for flags in re.findall("Add `(.*?)`", found)
        ]
        for sizes, flags in re.findall(r"(gpus=[\w=, ]*\d)(?: with `(.*?)`)?[;.]", found):
            advised.append(role(args=flags, **dict(re.findall(r"(\w+)=(\d+)", sizes))))
        assert bool(advised) == found.startswith("refused"), found
        for decode in advised:
            assert "refused" not in verdict(service(config, engine, decode)), found
            followed += 1
    assert followed


HEADS = "refused.*64 attention heads cannot be split 3 ways"
RUN = "python3 -m dynamo.vllm --model org/m"
PATCH = {"spec": {"containers": [{"name": "main", "args": ["--model", "m", "--tp", "3"]}]}}
COMMANDS = [
    *(
        ("sglang", role(4, spelling), HEADS)
        for spelling in ("--tp-size 3", "--tp=3", "--tensor-parallel-size 3", "--tp 2 --tensor 3")
    ),
    *(
        ("vllm", role(4, spelling), HEADS)
        for spelling in ("-tp 3", "-tp=3", "--tensor_parallel_size=3", "--tensor-parallel 3")
    ),
    ("vllm", role(3, "-tp 1 -pp 3"), ""),
    ("sglang", role(4, pod_patch=PATCH), HEADS),
    ("vllm", role(4, "-tp $(N)", env={"N": "3"}), HEADS),
    ("vllm", role(3, "-tp $(LAUNCHER_GPUS_PER_NODE)"), HEADS),
    ("vllm", role(4, "-tp $(N)"), "The model check was skipped.*not a count"),
    ("vllm", role(4, "-tp 0"), "The model check was skipped.*not a count"),
    ("vllm", role(3, "--hf-overrides {}"), "decode may fail"),
    (None, Role(gpus=3, command=["/opt/bin/vllm", "serve", "org/m", "-tp", "3"]), HEADS),
    (None, own(3, "exec python -m sglang.launch_server --model m --tp 3 2>&1 | tee log"), HEADS),
    ("vllm", own(3, f"set -e # it's safe\ncd /w && {RUN} \\\n -tp '3' # -tp 1\necho -tp 1"), HEADS),
    ("vllm", own(3, f'{RUN} --host $(hostname -i) -tp "${{N}}"', env={"N": "3"}), HEADS),
    ("vllm", own(3, f"N=1; {RUN} -tp $N", env={"N": "3"}), "The model check was skipped"),
    ("vllm", own(3, f"{RUN} -tp 3 --enforce-eager $MORE"), "decode may fail"),
    ("vllm", own(3, f"{RUN} --config /etc/vllm.yaml"), "The model check was skipped.*--config"),
    ("vllm", own(3, f"if true; then {RUN} -tp 1; else {RUN} -tp 3; fi"), ".*plainly run one"),
    ("vllm", own(3, f"{RUN} -tp 3 '"), ".*plainly run one"),
    ("sglang", sglang(4, "--config c.yaml --dp 4 --enable-dp-attention"), "The model check was sk"),
    ("sglang", role(4, "'--page-size 64'"), "decode may not start: '--page-size 64' is one arg"),
    ("sglang", role(4, "--tp 3"), "refused.*A size in your own `args` or `command` wins"),
    ("vllm", own(3, "./serve.sh"), ".*plainly run one"),
]


@pytest.mark.parametrize(("engine", "decode", "expected"), COMMANDS)
def test_the_final_command_is_what_is_judged(service, engine, decode, expected):
    assert_verdict(expected, verdict(service(c.LLAMA_70B, engine, decode)))


def test_a_service_that_is_no_engine_gets_no_word():
    assert not verdict(Disaggregated(name="s", image="i", decode=own(4, "./serve.sh")))


MLA, KV = "--attention-backend trtllm_mla", "--kv-cache-dtype"
UNCHECKED = """--kv-transfer-config '{"kv_connector":"MooncakeConnector"}'"""
PAIRS = [
    ("sglang", "--page-size 64", "--page-size=32", "refused.*64 in prefill and 32 in decode"),
    ("sglang", "--page-size 64", "--page-size 32 --page 64", ""),
    ("sglang", f"{MLA} --page-size 64", f"{MLA} --page-size 32", "refused"),
    ("sglang", f"{MLA} --page-size 64", f"{MLA} --page-size 16", ""),
    ("sglang", "--page-size 16", f"{MLA} --page-size 16", "refused.*16 in prefill and 64 in"),
    ("sglang", "--page-size 64", "", "KV transfer.*may fail.*the default in decode"),
    ("sglang", f"{KV} fp8_e4m3", f"{KV} bf16", "refused.*kv-cache-dtype"),
    ("sglang", f"{KV} auto", "", ""),
    ("sglang", "--tp 2 --pp 2", "", ""),
    ("sglang", "", "--tp 2 --pp-size 2", "refused.*pp is 2"),
    ("vllm", "--block-size 16", "--block-size 32", ""),
    ("vllm", "--model /models/m", "", "refused.*--model is /models/m in prefill"),
    ("vllm", "--dtype half", "--dtype bfloat16", "refused.*dtype"),
    ("vllm", f"--dtype half {UNCHECKED}", f"--dtype bfloat16 {UNCHECKED}", "KV transfer.*may"),
    ("vllm", f"{KV} fp8", "", "KV transfer.*may fail"),
    ("vllm", "--attention-backend flashinfer", "--attention-config.backend FLASHINFER", ""),
    ("vllm", "--attention-backend FLASHINFER", "--attention-backend FLASH_ATTN", "refused"),
    ("vllm", "", """-sc '{"method": "mtp"}'""", "KV transfer.*may fail.*mtp"),
    ("vllm", "-tp 2", "-tp 3", "refused.*neither divides"),
    ("vllm", "-tp 2", "", ""),
]


@pytest.mark.parametrize(("engine", "prefill", "decode", "expected"), PAIRS)
def test_prefill_and_decode_must_agree_even_with_no_config(engine, prefill, decode, expected):
    roles = {"prefill": role(4, prefill), "decode": role(4, decode)}
    found = verdict(Disaggregated(name="s", image="i", engine=engine, model="/m", **roles))
    assert_verdict(expected, found.partition("The model check was skipped: /m")[0])


MEMORY = [
    (c.R1, role(4), [H100], "refused.*about 15\\d GiB of each GPU's 80 GiB.*work: gpus=16\\."),
    (c.R1, role(4), [H100, GB200], ""),
    (c.R1, role(4), [H100, ""], "decode may fail"),
    (c.R1, role(4), [], ""),
    (c.R1, role(4, "--cpu-offload-gb 100"), [H100], "decode may fail"),
    (c.R1, role(4, "--mem-fraction-static 0.7"), [GB200], "decode may fail.*70%"),
    (c.R1, role(4, dp=2), [GB200], "refused.*about 31\\d GiB"),
    (c.LLAMA_70B, role(1), [H100], "decode may fail.*about 131 GiB"),
    (c.LLAMA_70B, role(1, "--quantization fp8"), [H100], ""),
    (c.LLAMA_70B, role(1), ["23028"], "refused"),
]


@pytest.mark.parametrize(("config", "decode", "memory", "expected"), MEMORY)
def test_weights_against_gpu_memory(service, config, decode, memory, expected):
    assert_verdict(expected, verdict(service(config, "sglang", decode), *memory))


FP8, FP4 = f"{MLA} {KV} fp8_e4m3", f"{MLA} {KV} fp8_e4m3 --quantization modelopt_fp4"
TUNED = f"{FP8} {WIDE} {SPARE} --disable-shared-experts-fusion --mem-fraction-static"
SMALL = role(4, f"{FP8} --quantization fp8 --mem-fraction-static 0.95")
CUTLASS = f"{FP4} --moe-runner-backend flashinfer_cutlass --moe-a2a-backend none"
OFFLOADING = f"{KV} fp8 --block-size 256 --offload-group-size 3 --gpu-memory-utilization 0.8"
RECIPES = {
    "fp8 mid-curve": (
        (c.R1, "sglang", wide(48, f"{TUNED} 0.82"), wide(8, f"{TUNED} 0.75", replicas=3))
    ),
    "fp8 max-tpt": (
        (c.R1, "sglang", wide(32, f"{TUNED} 0.82"), wide(8, f"{TUNED} 0.75", replicas=2))
    ),
    "fp8 low-latency": (c.R1, "sglang", SMALL, SMALL),
    "fp4 mid-curve": (
        c.R1_FP4,
        "sglang",
        wide(32, f"{FP4} {WIDE} {SPARE} --mem-fraction-static 0.83"),
        wide(4, f"{CUTLASS} --mem-fraction-static 0.84", replicas=4),
    ),
    "vllm r1": (c.R1_FP4, "vllm", *[wide(8, f"{KV} fp8 --gpu-memory-utilization 0.9")] * 2),
    "vllm v4": (c.V4_PRO, "vllm", wide(8, f"{KV} fp8 --block-size 256"), wide(8, OFFLOADING)),
    "trtllm": (c.R1_FP4, "trtllm", wide(32), wide(4)),
}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_published_gb200_recipes_pass_with_no_warning(service, recipe):
    model = "nvidia/DeepSeek-R1-FP4" if recipe[0] is c.R1_FP4 else "org/m"
    runtime = "dynamo" if recipe[1] == "trtllm" else "auto"
    assert not verdict(service(*recipe, model=model, runtime=runtime), GB200)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "there is no such file"),
        ('{\n"a": }', r"config.json:2: not valid JSON"),
        ("[]", "no num_attention_heads"),
        ('{"num_attention_heads": "64"}', "num_attention_heads is not a whole number"),
        ('{"num_attention_heads": 1, "vocab_size": -1}', "vocab_size is not a whole number"),
        ("[" * 100_000, "nested too deeply"),
        (" " * (5 << 20), "over the limit"),
    ],
    ids=range(7),
)
def test_a_config_that_cannot_be_read_is_said_to_be_skipped(service, content, expected, caplog):
    workload = service({}, "vllm", role(3), role(3))
    os.remove(workload.model_config_file)
    if content:
        Path(workload.model_config_file).write_text(content)
    (note,) = [n for n in Launcher().plan(workload, fleet=Fleet()).notes if "model check" in n]
    assert re.match(f"The model check was skipped: .*{expected}", note)
    assert Launcher().render(workload, fleet=Fleet()) and note in caplog.messages


def test_a_relative_path_starts_from_the_workloads_file_or_with_set_from_here(
    tmp_path, monkeypatch
):
    (tmp_path / "w").mkdir()
    text = json.dumps(c.LLAMA_70B, indent=1).replace("\n", "\r\n")
    (tmp_path / "w" / "config.json").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "w" / "s.yaml").write_text(
        "{apiVersion: rack-launcher/v1, kind: Disaggregated, name: s, image: i, engine: vllm, "
        "model: m, model_config_file: config.json, decode: {gpus: 3}}"
    )
    monkeypatch.chdir(tmp_path)
    assert_verdict(HEADS, verdict(load("w/s.yaml")))
    assert_verdict(HEADS, verdict(load("w/s.yaml", ["model_config_file=w"])))
    assert not verdict(load("w/s.yaml", ["model_check=false"]))


def test_a_model_that_is_a_path_in_the_container_is_not_read_here(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    for path in (str(tmp_path), f"./{tmp_path.name}", tmp_path.name):
        workload = service(c.LLAMA_70B, "vllm", role(3), model=path, model_config_file=None)
        assert verdict(workload).startswith("The model check was skipped")


SAMPLES = [
    file
    for file in sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("templates/starters/serving.*")])
    if re.search(r'model(="|: )\w', file.read_text())  # a name on the Hub
]


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.name)
def test_the_examples_and_starters_pass_with_no_warning(file, tmp_path):
    (config := tmp_path / "config.json").write_text(json.dumps(c.PUBLISHED[load(file).model]))
    workload = load(file, [f"model_config_file={config}"])
    node_gpus = workload.decode.gpus_per_node or 4
    assert not verdict(workload, H200 if node_gpus == 8 else GB200, node_gpus=node_gpus)
