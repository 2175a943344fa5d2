"""The real kubectl reads launcher's YAML, with no cluster."""

import itertools
import json
import os

import yaml
from click.testing import CliRunner

from e2e.kubectl import kubectl
from launcher.cli.launching import render
from launcher.loading.yamlfile import parse_documents
from launcher.loading.yamlwriter import dump_documents

TRAPS = ["1e-4", "y", "n", "0o17", "1234e56", "-_1", "0X1F", "1_0e3", "0b-1", "+.5", "09"]
WORDS = "Y N yes No ON off true NULL ~ << = .inf -.Inf .NaN 1:30 2001-1-2 2001-12-14t21:59:43Z"
LAYOUT = ["a\n---\nb", " a\n", "\n", "a\r\nb", "\ta\n", "\x85", "a\u2028b\n", "é😀", "x " * 99, ""]


def as_kubectl_reads(text):
    args = "patch", "--local", "--type=merge", "--patch={}", "--output=json", "--filename=-"
    rest, objects = kubectl(os.devnull, *args, input=text).stdout, []
    while rest := rest.lstrip():
        obj, end = json.JSONDecoder().raw_decode(rest)
        objects.append(obj)
        rest = rest[end:]
    return objects


def thing(texts):
    spec = {"keys": dict.fromkeys(texts, 1), "values": texts}
    return {"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "t"}, "s": spec}


def test_any_text_is_read_back_as_a_key_and_as_a_value():
    short = ["".join(t) for n in (1, 2, 3, 4) for t in itertools.product("018+-._exob", repeat=n)]
    things = [thing([*short, *TRAPS, *WORDS.split(), *LAYOUT]), thing(["a\n\n"]), thing(["b\n\n"])]
    text = dump_documents(things)
    assert as_kubectl_reads(text) == things
    assert [document.data for document in parse_documents(text, "t")] == things


def test_control_plain_pyyaml_is_misread():
    (read,) = as_kubectl_reads(yaml.safe_dump(thing([]) | {"s": ["1e-4", "0o17"]}))
    assert read["s"] == [0.0001, 15]


def test_render_prints_the_same_objects_as_yaml_and_as_json():
    named = {f"K{n}": text for n, text in enumerate(TRAPS)}
    job = {"apiVersion": "rack-launcher/v1", "kind": "Training", "name": "y", "image": "i"}
    job |= {"nodes": 2, "args": TRAPS, "env": named, "annotations": named}

    def printed(form):
        done = CliRunner().invoke(render, ["-", "--racks=1", "-o", form], input=json.dumps(job))
        assert done.exit_code == 0, done.output
        return done.stdout

    assert as_kubectl_reads(printed("yaml")) == json.loads(printed("json"))["items"]
