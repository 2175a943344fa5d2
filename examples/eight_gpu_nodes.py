"""Two 8-GPU H200 nodes for each role, joined by InfiniBand. They have no racks, and get no domain.

The sizes follow recipes/deepseek-r1/sglang/disagg-16gpu/deploy.yaml in ai-dynamo/dynamo.
"""

from launcher import Disaggregated, Role, Volume

service = Disaggregated(
    name="h200",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    model_cache="models",
    volumes=[Volume(claim="models", mount="/model-cache", size="1Ti")],
    resources={"rdma/ib": 8},
    args=["--mem-fraction-static=0.75"],
    prefill=Role(nodes=2, gpus_per_node=8, ep=16),
    decode=Role(nodes=2, gpus_per_node=8, dp=16, ep=16),
)
