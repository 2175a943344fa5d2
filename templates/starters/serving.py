"""A model served by NVIDIA Dynamo, with prefill and decode on separate GPUs.

Launch it on simulated racks with `launcher submit --sandbox`.
"""

from launcher import Disaggregated, Role

service = Disaggregated(
    name="my-service",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",  # or vllm, trtllm: fills in commands, ports and probes
    model="Qwen/Qwen3-235B-A22B-FP8",
    prefill=Role(replicas=2, gpus=4),  # GPUs in each replica
    decode=Role(replicas=1, gpus=8, ep=8),  # two GB200 nodes, kept in one rack
)
