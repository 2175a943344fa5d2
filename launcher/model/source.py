"""Finding a model's config.json: a named file, the Hugging Face cache, or the Hub."""

from __future__ import annotations

import json
import os
import queue
import re
import threading
import warnings
from collections.abc import Callable

from launcher.errors import InvalidInput
from launcher.loading.textfile import decode, read_bytes, source_name
from launcher.model.dimensions import Dimensions

HUB_SECONDS = 3.0

_CONFIG = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class Unreadable(Exception):
    """Its text is the reason, as a sentence."""


def from_file(path: str) -> Dimensions:
    path = os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(path):
        path = os.path.join(path, _CONFIG)
    source = source_name(path)
    try:
        return Dimensions.of(json.loads(decode(read_bytes(path), source)))
    except InvalidInput as error:
        raise Unreadable(str(error)) from None
    except json.JSONDecodeError as error:
        raise Unreadable(f"{source}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise Unreadable(f"{source}: it is nested too deeply.") from None
    except ValueError as error:
        raise Unreadable(f"{source}: {error}.") from None


def from_hub(model: str, revision: str | None, *, offline: bool) -> Dimensions:
    """The cached copy if there is one. `model` is never opened as a path on this machine."""
    if not _HUB_NAME.fullmatch(model):
        raise Unreadable(f"{model or 'the model'} is not a name on the Hugging Face Hub.")
    with warnings.catch_warnings():
        # In a notebook without widgets, its progress bars complain as they are imported.
        warnings.filterwarnings("ignore", "IProgress not found")
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def find() -> str:
        cached = try_to_load_from_cache(model, _CONFIG, revision=revision)
        if isinstance(cached, str):
            return cached
        if offline:
            raise Unreadable(
                f"{model} is not in the Hugging Face cache, and a described fleet is planned "
                "offline."
            )
        return hf_hub_download(model, _CONFIG, revision=revision)

    try:
        path = _within(HUB_SECONDS, find)
    except Unreadable:
        raise
    except queue.Empty:
        raise Unreadable(f"the Hugging Face Hub did not answer in {HUB_SECONDS:g}s.") from None
    except Exception as error:
        # Only the kind: the message may quote a proxy's password or a signed address.
        raise Unreadable(
            f"the Hugging Face Hub did not give the {_CONFIG} of {model} ({type(error).__name__})."
        ) from None
    return from_file(path)


def _within(seconds: float, call: Callable[[], str]) -> str:
    """The library's own timeouts cover neither a name lookup nor its retries."""
    outcome: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()

    def work() -> None:
        try:
            outcome.put(call())
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=work, daemon=True).start()
    result = outcome.get(timeout=seconds)
    if isinstance(result, Exception):
        raise result
    return result
