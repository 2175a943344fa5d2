"""The settings on which prefill and decode must agree, which engines compare at first transfer."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.model.worker import Problem, Worker

_PAGE_SIZES = {
    "flashmla": ("64",),
    "trtllm_mla": ("32", "64"),
    "cutedsl_mla": ("32", "64"),
    "tokenspeed_mla": ("32", "64"),
    "trtllm_mha": ("16", "32", "64", "128"),
}
"""With these attention backends, SGLang turns any other page size into 64."""
_SYNONYMS = {"bf16": "bfloat16", "half": "float16", "float": "float32", "fp8": "fp8_e4m3"}


def disagreements(prefill: Worker, decode: Worker) -> list[Problem]:
    if prefill.engine == decode.engine == "sglang":
        return list(_sglang(prefill, decode))
    if prefill.engine == decode.engine == "vllm":
        # These are the rules of one connector, which can be told to drop them.
        transfer = [
            " ".join(f"{k} {v}" for k, v in side.flags.items() if "kv-transfer" in k)
            for side in (prefill, decode)
        ]
        enforced = all("Nixl" in t and "enforce_handshake_compat" not in t for t in transfer)
        return [p._replace(certain=p.certain and enforced) for p in _vllm(prefill, decode)]
    return []


def _sglang(prefill: Worker, decode: Worker) -> Iterator[Problem]:
    yield from _equal("page-size", _page_size(prefill), _page_size(decode))
    yield from _same("kv-cache-dtype", prefill, decode)
    if decode.pp not in (1, prefill.pp):
        yield Problem(f"decode's pp is {decode.pp}, and must be 1 or prefill's {prefill.pp}", True)


def _page_size(worker: Worker) -> str:
    size = worker.flags.text("page-size")
    for flag in ("attention-backend", "decode-attention-backend"):
        if size not in _PAGE_SIZES.get(worker.flags.text(flag), (size,)):
            size = "64"
    return size


def _vllm(prefill: Worker, decode: Worker) -> Iterator[Problem]:
    for name in ("model", "dtype", "kv-cache-dtype"):
        yield from _same(name, prefill, decode)
    sides = prefill.flags, decode.flags
    backends = [
        f.text("attention-backend") or f.option("attention-config", "backend") for f in sides
    ]
    yield from _equal("attention-backend", *(str(name or "").upper() for name in backends))
    for key in ("method", "model"):
        drafts = [str(flags.option("speculative-config", key) or "") for flags in sides]
        # vLLM has several names for one method.
        yield from (p._replace(certain=False) for p in _equal(f"speculative-config.{key}", *drafts))
    if max(prefill.tp, decode.tp) % min(prefill.tp, decode.tp):
        sizes = f"tp is {prefill.tp} in prefill and {decode.tp} in decode"
        yield Problem(f"{sizes}, and neither divides the other", True)


def _same(name: str, prefill: Worker, decode: Worker) -> Iterator[Problem]:
    return _equal(name, prefill.flags.text(name), decode.flags.text(name))


def _equal(name: str, *values: str) -> Iterator[Problem]:
    """A default depends on the model and the GPU, so it may turn out the same."""
    first, second = ("" if value.lower() == "auto" else value for value in values)
    if first != second:
        plain = bool(first and second) and "$" not in first + second
        yield Problem(
            f"--{name} is {first[:80] or 'the default'} in prefill and "
            f"{second[:80] or 'the default'} in decode",
            plain and _SYNONYMS.get(first, first) != _SYNONYMS.get(second, second),
        )
