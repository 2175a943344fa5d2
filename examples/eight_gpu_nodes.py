"""Two 8-GPU nodes for each role, joined by InfiniBand. They have no racks, and get no domain."""

from launcher import Disaggregated, Role

two_nodes = Role(nodes=2, gpus_per_node=8, resources={"rdma/ib": 8})

service = Disaggregated(
    name="h200",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    prefill=two_nodes,
    decode=two_nodes,
)
