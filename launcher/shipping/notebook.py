"""What IPython puts among a notebook's variables and built-ins, which a pod does not have."""

from __future__ import annotations

import builtins
import sys
from typing import Any

from launcher.shipping.expressions import Unshippable

_STAND_INS = {
    "open": "_module('builtins').open",
    "exit": "_sys.exit",
    "quit": "_sys.exit",
    "display": "(lambda *objects, **options: print(*objects))",  # as it does with no notebook
}


def injected() -> dict[str, Any]:
    """By name. Empty outside IPython."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not shell:
        return {}
    own = vars(builtins) | shell.user_ns_hidden
    return {name: own[name] for name in (*_STAND_INS, "get_ipython") if name in own}


def stand_in(value: Any, injected: dict[str, Any]) -> str | None:
    """The source of what does the job of `value` in plain Python, if it is one of `injected`."""
    name = next((name for name, own in injected.items() if own is value), None)
    if name == "get_ipython":
        raise Unshippable(
            "IPython's, which runs `%magic` and `!command` lines and is not in the pod. Use plain "
            "Python, such as subprocess.run."
        )
    return _STAND_INS[name] if name else None
