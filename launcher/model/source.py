"""Finding a model's config.json: a named file, the Hugging Face cache, or the Hub.

Each function gives the sizes, or a sentence that says why they cannot be read.
"""

from __future__ import annotations

import json
import os
import queue
import re
import threading
import warnings

from launcher.errors import InvalidInput
from launcher.loading.textfile import read_text, source_name
from launcher.model.dimensions import Dimensions

HUB_SECONDS = 3.0

_CONFIG = "config.json"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def from_file(path: str) -> Dimensions | str:
    path = os.path.abspath(os.path.expanduser(path))
    if os.path.isdir(path):
        path = os.path.join(path, _CONFIG)
    source = source_name(path)
    try:
        return Dimensions.of(json.loads(read_text(path)))
    except InvalidInput as error:
        return str(error)
    except json.JSONDecodeError as error:
        return f"{source}:{error.lineno}: not valid JSON: {error.msg.removesuffix(' starting at')}."
    except RecursionError:
        return f"{source}: it is nested too deeply."
    except ValueError as error:
        return f"{source}: {error}."


def from_hub(model: str, revision: str | None, *, offline: bool) -> Dimensions | str:
    """The cached copy if there is one. `model` is never opened as a path on this machine."""
    if not _HUB_NAME.fullmatch(model):
        return f"{model or 'the model'} is not a name on the Hugging Face Hub."
    with warnings.catch_warnings():
        # In a notebook without widgets, its progress bars complain as they are imported.
        warnings.filterwarnings("ignore", "IProgress not found")
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def find() -> Dimensions | str:
        try:
            path = try_to_load_from_cache(model, _CONFIG, revision=revision)
            if isinstance(path, str):
                return from_file(path)
            if not offline:
                return from_file(hf_hub_download(model, _CONFIG, revision=revision))
        except Exception as error:
            # Only the kind: the message may quote a proxy's password or a signed address.
            kind = type(error).__name__
            return f"the Hugging Face Hub did not give the {_CONFIG} of {model} ({kind})."
        return (
            f"{model} is not in the Hugging Face cache, and a described fleet is planned offline."
        )

    # In a thread, as the library's own timeouts cover neither a name lookup nor its retries.
    answer: queue.SimpleQueue[Dimensions | str] = queue.SimpleQueue()
    threading.Thread(target=lambda: answer.put(find()), daemon=True).start()
    try:
        return answer.get(timeout=HUB_SECONDS)
    except queue.Empty:
        return f"the Hugging Face Hub did not answer in {HUB_SECONDS:g}s."
