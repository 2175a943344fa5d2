"""docs/findings.md lists exactly the codes that the source has, and each has an e2e test."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MAKES_ONE = r"^Finding$|\.finding$"


def codes_in(files):
    codes = set()
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and re.search(MAKES_ONE, ast.unparse(node.func)):
                # With no positional argument it is being read back from a record.
                for code in node.args[:1]:
                    if ast.unparse(code) == "code":
                        continue  # passed on by `.finding`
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


def strings_in(node, tables):
    """The strings that a test could require, those of the module's tables that it uses included."""
    match node:
        case ast.Constant(value=str(text)):
            yield text
        case ast.Name(id=name) if name in tables:
            yield from strings_in(tables[name], {})
        case ast.Compare(ops=[ast.NotIn() | ast.NotEq()]) | ast.Call(func=ast.Name(id="Finding")):
            return  # ruled out, or made up by the test
        case ast.Compare(ops=[ast.In()], comparators=[ast.Tuple()]):
            return  # one of several that would do
        case _:
            for child in ast.iter_child_nodes(node):
                yield from strings_in(child, tables)


def expected_in(source):
    """What the tests that always run expect."""
    tree = ast.parse(source)
    tables = {ast.unparse(n.targets[0]): n.value for n in tree.body if isinstance(n, ast.Assign)}
    return {
        text
        for test in ast.walk(tree)
        if isinstance(test, ast.FunctionDef) and test.name.startswith("test_")
        if not re.search("skip|xfail|full_only", " ".join(map(ast.unparse, test.decorator_list)))
        for text in strings_in(test, tables)
    }


def untested(codes, folder):
    files = ROOT.glob(f"{folder}/**/test_*.py")
    return sorted(codes.difference(*(expected_in(file.read_text()) for file in files)))


def test_a_mere_mention_is_no_test_of_a_code():
    source = """
UNUSED = ["unused"]
USED = ["used"]
def helper(): return "in-a-helper"
@pytest.mark.skip
def test_skipped(): assert code == "skipped"
@each(USED)
def test_it():
    Finding("made-up")  # "in-a-comment"
    assert code == "wanted" and "ruled-out" not in codes and code in ("this", "that")
"""
    assert expected_in(source) == {"used", "wanted"}


def test_each_code_is_expected_by_an_e2e_test():
    # Those of `launcher check` come from files alone.
    offline = {f for f in SOURCE if {"importers", "manifests", "importer.py"} & set(f.parts)}
    from_a_cluster = codes_in(SOURCE - offline)
    assert untested(from_a_cluster, "e2e") == []
    assert untested(CODES - from_a_cluster, "tests/importing") == []
