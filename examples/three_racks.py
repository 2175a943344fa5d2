"""A service over three GB200 NVL72s. Each rack gets its share of prefill and decode, and a domain.

Each rack is recipes/gb200-fp8/1k1k/mid-curve.yaml in NVIDIA/srt-slurm, as in deepseek_r1.py. Add
your site's RDMA device to `resources`, for the transfers that cross racks.
"""

from launcher import Disaggregated, Role, Volume

service = Disaggregated(
    name="three-racks",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    model_cache="models",
    volumes=[Volume(claim="models", mount="/model-cache", size="1Ti")],
    args=[
        "--ep-num-redundant-experts=32",
        "--attention-backend=trtllm_mla",
        "--kv-cache-dtype=fp8_e4m3",
        "--mem-fraction-static=0.75",
    ],
    prefill=Role(replicas=9, gpus=8, dp=8, ep=8),
    decode=Role(replicas=3, gpus=48, dp=48, ep=48),
    frontend=Role(replicas=2),
    max_failures=3,
)
