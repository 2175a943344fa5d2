"""DeepSeek-R1 with three prefill replicas and one decode replica: exactly one GB200 NVL72.

The layout and flags follow recipes/gb200-fp8/1k1k/mid-curve.yaml in NVIDIA/srt-slurm, without its
tuning for one benchmark. launcher adds the DeepEP and data-parallel flags that the recipe has.
"""

from launcher import Disaggregated, Role, Volume

r1 = Disaggregated(
    name="deepseek-r1",
    image="nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1",
    engine="sglang",
    model="deepseek-ai/DeepSeek-R1",
    model_cache="models",
    volumes=[Volume(claim="models", mount="/model-cache", size="1Ti")],  # made once, and kept
    args=[
        "--ep-num-redundant-experts=32",  # 48 GPUs divide 256 + 32 experts, but not 256
        "--attention-backend=trtllm_mla",
        "--kv-cache-dtype=fp8_e4m3",
        "--mem-fraction-static=0.75",
    ],
    prefill=Role(replicas=3, gpus=8, dp=8, ep=8),  # 3 × 2 nodes
    decode=Role(gpus=48, dp=48, ep=48),  # 12 nodes
)
