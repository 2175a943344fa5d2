"""Terminal and notebook views of plans, runs and diagnoses.

`pages` decides what a view says; `terminal` and `html` only draw it.
"""

from launcher.display.html import to_html
from launcher.display.live import progress
from launcher.display.terminal import show, to_text

__all__ = ["progress", "show", "to_html", "to_text"]
