"""Remakes launch.svg, the README's picture, from a launch on the sandbox."""

import io
import re
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI

from launcher import Launcher, load
from launcher.display.terminal import show

DOCS = Path(__file__).resolve().parent
EXAMPLE = "examples/deepseek_r1.py"

with Launcher.sandbox(racks=1, domain_mode="barrier") as launcher:
    status = launcher.submit(load(DOCS.parent / EXAMPLE)).status()

console = Console(record=True, width=80, file=io.StringIO(), color_system="256")
console.print(f"[dim]$[/] launcher submit {EXAMPLE} --sandbox\n", highlight=False)
show(status._page(), console)
svg = console.export_svg(title="launcher", theme=MONOKAI, unique_id="launch")
# An image may not fetch fonts, so use the reader's own.
svg = re.sub(r"\s*@font-face {.*?}", "", svg, flags=re.S)
(DOCS / "launch.svg").write_text(svg.replace("Fira Code", "Menlo, DejaVu Sans Mono"), "utf-8")
