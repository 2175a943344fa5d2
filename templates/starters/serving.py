"""A model served by NVIDIA Dynamo, with prefill and decode on separate GPUs.

After recipes/qwen3-32b/basic-gb200/disagg-kv-dynamo.yaml in NVIDIA/srt-slurm, but on whole GB200
nodes, so that the KV cache crosses NVLink. Launch it on simulated racks with
`launcher submit --sandbox`.
"""

from launcher import Disaggregated, Role, Volume

service = Disaggregated(
    name="my-service",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",  # or vllm, trtllm: fills in commands, ports and probes
    model="Qwen/Qwen3-32B",
    model_cache="my-models",  # a volume claim, so that the model is downloaded once
    volumes=[Volume(claim="my-models", mount="/model-cache", size="100Gi")],  # made if missing
    args=["--page-size=64"],  # for the engine
    prefill=Role(replicas=2, gpus=4),  # GPUs in each replica
    decode=Role(replicas=1, gpus=8),  # two GB200 nodes, kept in one rack
)
