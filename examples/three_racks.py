"""A service over three NVL72s. Each rack gets its share of prefill and decode, and a domain."""

from launcher import Disaggregated, Role

service = Disaggregated(
    name="three-racks",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    prefill=Role(replicas=9, gpus=8, dp=8, ep=8),
    decode=Role(replicas=3, gpus=48, dp=48, ep=48),
    frontend=Role(replicas=2),
    max_failures=3,
)
