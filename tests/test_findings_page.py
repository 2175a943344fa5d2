"""docs/findings.md lists exactly the codes that the source has, and each has an e2e test."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def codes_in(files):
    codes = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Finding":
                # With no positional argument it is being read back from a record.
                for code in node.args[:1]:
                    assert isinstance(code, ast.Constant), f"{file}:{node.lineno}: write it out"
                    codes.add(code.value)
    return codes


SOURCE = set(ROOT.glob("launcher/**/*.py"))
CODES = codes_in(SOURCE)
ROWS = re.findall(
    r"^\| `([^`]+)` \|(.*)\|(.*)\|$", (ROOT / "docs" / "findings.md").read_text(), re.M
)


def test_the_page_lists_each_code_once():
    assert Counter(code for code, _, _ in ROWS) == Counter(CODES)


def test_each_row_has_a_cause_and_a_fix():
    assert [code for code, cause, fix in ROWS if not (cause.strip() and fix.strip())] == []


def untested(codes, folder):
    tests = "".join(file.read_text() for file in ROOT.glob(f"{folder}/**/test_*.py"))
    return sorted(code for code in codes if f'"{code}"' not in tests)


def test_each_code_is_named_in_an_e2e_test():
    # Those of `launcher check` come from files alone.
    from_a_cluster = codes_in(SOURCE - set(ROOT.glob("launcher/importers/**/*.py")))
    assert untested(from_a_cluster, "e2e") == []
    assert untested(CODES - from_a_cluster, "tests") == []
