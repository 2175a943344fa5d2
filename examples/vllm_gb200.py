"""vLLM with wide expert parallelism on 16 GB200 GPUs: two nodes each for prefill and decode.

It follows recipes/deepseek-r1/vllm/disagg/deploy_gb200_16gpu.yaml in ai-dynamo/dynamo, without its
kernel tuning.
"""

from launcher import Disaggregated, Role, Volume

resources = {"cpu": 130, "memory": "850Gi"}

service = Disaggregated(
    name="vllm-gb200",
    image="nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1",
    engine="vllm",
    model="nvidia/DeepSeek-R1-FP4",
    served_model_name="deepseek-ai/DeepSeek-R1",
    model_cache="model-cache",
    volumes=[Volume(claim="model-cache", mount="/model-cache", size="1Ti")],
    shared_memory="800Gi",
    args=[
        "--kv-cache-dtype=fp8",
        "--max-model-len=4096",
        "--all2all-backend=allgather_reducescatter",
        "--gpu-memory-utilization=0.9",
    ],
    prefill=Role(gpus=8, dp=8, ep=8, resources=resources, args=["--max-num-seqs", "8"]),
    decode=Role(gpus=8, dp=8, ep=8, resources=resources, args=["--max-num-seqs", "512"]),
)
