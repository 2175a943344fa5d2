"""The published dimensions of some models, under the names that their configs use."""

FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def config(family, layers, hidden, heads, kv_heads, vocabulary, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        **more,
    }


# ModelOpt describes its quantization in another file.
R1_FP4 = config("deepseek_v3", 61, 7168, 128, 128, 129280) | {
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "v_head_dim": 128,
}
R1 = R1_FP4 | FP8
V4_PRO = config("deepseek_v4", 61, 7168, 128, 1, 129280, **FP8) | {
    "head_dim": 512,
    "moe_intermediate_size": 3072,
    "n_routed_experts": 384,
    "n_shared_experts": 1,
    "expert_dtype": "fp4",
}
QWEN3_235B = config("qwen3_moe", 94, 4096, 64, 4, 151936, **FP8) | {
    "head_dim": 128,
    "intermediate_size": 12288,
    "moe_intermediate_size": 1536,
    "num_experts": 128,
    "mlp_only_layers": [],
}
QWEN3_32B = config("qwen3", 64, 5120, 64, 8, 151936, head_dim=128, intermediate_size=25600)
QWEN25_14B = config("qwen2", 48, 5120, 40, 8, 152064, intermediate_size=13824)
LLAMA_70B = config("llama", 80, 8192, 64, 8, 128256, intermediate_size=28672)
MIXTRAL = config("mixtral", 32, 4096, 32, 8, 32000, intermediate_size=14336, num_local_experts=8)
GPT_OSS = config("gpt_oss", 36, 2880, 64, 8, 201088, intermediate_size=2880) | {
    "head_dim": 64,
    "num_local_experts": 128,
    "quantization_config": {"quant_method": "mxfp4"},
}
LLAMA4_SCOUT = {
    "model_type": "llama4",
    "vision_config": {"num_attention_heads": 16},
    "text_config": config("llama4_text", 48, 5120, 40, 8, 202048, head_dim=128)
    | {"intermediate_size": 8192, "num_local_experts": 16},
}

PUBLISHED = {
    "deepseek-ai/DeepSeek-R1": R1,
    "nvidia/DeepSeek-R1-FP4": R1_FP4,
    "Qwen/Qwen3-235B-A22B-FP8": QWEN3_235B,
    "Qwen/Qwen3-32B": QWEN3_32B,
}
