"""DeepSeek-R1 with three prefill replicas and one decode replica: exactly one NVL72."""

from launcher import Disaggregated, Role

r1 = Disaggregated(
    name="deepseek-r1",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    prefill=Role(replicas=3, gpus=8, dp=8, ep=8),  # 3 × 2 nodes
    decode=Role(gpus=48, dp=48, ep=48, args=["--ep-num-redundant-experts", "32"]),  # 12 nodes
)
