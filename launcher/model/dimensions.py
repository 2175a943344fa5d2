"""The sizes in a model's config.json, under whichever names its family uses."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

_DEEPSEEK = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2")
_KNOWN = (*_DEEPSEEK, "glm4_moe", "llama", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_LARGEST = 1 << 31


@dataclass(frozen=True)
class Dimensions:
    """A size is 0 where the model has no such part, or the config does not say."""

    family: str
    layers: int
    hidden: int
    heads: int
    head_width: int
    kv_heads: int
    latent: bool
    """Multi-head latent attention, whose KV cache is not cut by heads."""
    vocabulary: int
    tied: bool
    dense_layers: int
    dense_width: int
    experts: int
    expert_width: int
    shared_width: int
    block: int
    """FP8 weights are scaled in blocks of this size, which a cut may not split."""
    bits: int
    """Of a quantized weight; the least, where they differ."""

    @property
    def known(self) -> bool:
        """Whether the engines are known to cut this family's widths with no padding."""
        return self.family in _KNOWN

    @classmethod
    def of(cls, config: Any) -> Dimensions:
        """Raises ValueError for what is not a language model's config."""
        outer = _mapping(config)
        nested = (_mapping(outer.get(k)) for k in ("text_config", "llm_config", "language_config"))
        text = next(filter(None, nested), outer)

        def size(*names: str) -> int:
            name = next((name for name in names if text.get(name) is not None), None)
            value = text[name] if name else 0
            if type(value) is not int or not 0 <= value < _LARGEST:
                raise ValueError(f"its {name} is not a whole number under {_LARGEST}")
            return value

        if not (heads := size("num_attention_heads", "n_head")):
            raise ValueError("it has no num_attention_heads")
        layers, hidden = size("num_hidden_layers", "n_layer"), size("hidden_size", "n_embd")
        experts = size("n_routed_experts", "num_experts", "num_local_experts")
        expert_width = size("moe_intermediate_size", "intermediate_size") if experts else 0
        listed = text.get("mlp_only_layers")
        dense_layers = len(listed) if isinstance(listed, list) else size("first_k_dense_replace")
        dense_layers = min(dense_layers, layers) if experts else layers
        quantization = _mapping(text.get("quantization_config") or outer.get("quantization_config"))
        return cls(
            family=str(text.get("model_type", "")),
            layers=layers,
            hidden=hidden,
            heads=heads,
            head_width=size("head_dim", "v_head_dim") or hidden // heads,
            kv_heads=size("num_key_value_heads") or heads,
            latent=bool(size("kv_lora_rank")),
            vocabulary=size("vocab_size"),
            tied=text.get("tie_word_embeddings", outer.get("tie_word_embeddings")) is True,
            dense_layers=dense_layers,
            dense_width=size("intermediate_size") if dense_layers or not experts else 0,
            experts=experts,
            expert_width=expert_width,
            shared_width=size("shared_expert_intermediate_size")
            or size("n_shared_experts") * expert_width,
            block=_block(quantization),
            bits=least_bits(f"{text.get('expert_dtype', '')} {json.dumps(quantization)}"),
        )


def least_bits(text: str) -> int:
    """The narrowest format that `text` names, as in `nvfp4` or `"bits": 8`. Else 0."""
    found = re.findall(r'(?:fp|int|bits": |\bw|[-_]w)([1-8])(?!\d)', text.lower())
    return min(map(int, found), default=0)


def _block(quantization: dict[str, Any]) -> int:
    match quantization:
        case {"quant_method": "fp8", "weight_block_size": [int(rows), int()]} if rows > 0:
            return rows
    return 0


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
