"""Remakes launch.svg, the README's picture, from a launch on the sandbox."""

import io
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from launcher import Launcher, load
from launcher.display import show

DOCS = Path(__file__).resolve().parent
EXAMPLE = "examples/deepseek_r1.py"

with Launcher.sandbox(racks=1, domain_mode="barrier") as launcher:
    status = launcher.submit(load(DOCS.parent / EXAMPLE)).status()

console = Console(record=True, width=84, file=io.StringIO(), color_system="256")
console.print(f"[dim]$[/] launcher submit {EXAMPLE} --sandbox\n", highlight=False)
show(status, console)
console.save_svg(str(DOCS / "launch.svg"), title="launcher", theme=MONOKAI, unique_id="launch")
