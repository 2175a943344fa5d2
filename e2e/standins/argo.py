"""What Argo's controller and executor do with a container template, run as a local process.

It resolves tags, calls through `templateRef`, expands env as the kubelet does, and reads outputs.
It knows nothing of launcher.
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from launcher.kube.objects import dig
from launcher.sandbox.simulators import inputs

_OWN_TAG = re.compile(r"\{\{\s*((?:item|steps|inputs|outputs|pod|workflow|tasks)\b[^}]*?)\s*\}\}")


def substitute(value, variables):
    """Over the JSON of `value` and, as in Argo, again over what was put in."""
    text = json.dumps(value)
    for _ in range(2):
        text = _OWN_TAG.sub(lambda tag: json.dumps(variables[tag[1]])[1:-1], text)
    return json.loads(text)


@dataclass
class Result:
    exit_code: int
    outputs: dict
    message: str
    progress: list
    log: str


class Pod:
    """`root` stands for the container's file system."""

    def __init__(self, template, root, env):
        self.template, self.root = template, root
        container = template["container"]
        pod = {"metadata": template.get("metadata", {}), "spec": {}}
        own_env = inputs.environment(pod, container, None)
        program, *words = (
            inputs.expand(word, own_env) for word in (*container["command"], *container["args"])
        )
        assert program == "python"
        (root / "dev").mkdir(parents=True)
        self.process = subprocess.Popen(
            [sys.executable, *(re.sub(r"=(?=/(tmp|dev)/)", f"={root}", word) for word in words)],
            env=env | own_env | {"ARGO_PROGRESS_FILE": str(root / "progress")},
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def outputs(self):
        return {
            output["name"]: self._read(output["valueFrom"]["path"], output["valueFrom"]["default"])
            for output in dig(self.template, "outputs", "parameters", default=[])
        }

    def wait(self):
        log, _ = self.process.communicate()
        message, progress = self._read("/dev/termination-log"), self._read("/progress").split()
        return Result(self.process.returncode, self.outputs(), message, progress, log)

    def _read(self, path, default=""):
        file = Path(f"{self.root}{path}")
        return file.read_text().removesuffix("\n") if file.exists() else default


class WorkflowRun:
    """A Workflow that exists in the cluster, whose steps the test starts one by one."""

    def __init__(self, workflow, folder, env, library=()):
        self.workflow, self.folder, self.env, self.pods = workflow, folder, env, []
        spec = workflow["spec"]
        self.templates = {template["name"]: template for template in spec["templates"]}
        self.library = {template["name"]: template for template in library}
        self.variables = {
            f"workflow.{key}": workflow["metadata"][key] for key in ("name", "namespace", "uid")
        }
        for parameter in dig(spec, "arguments", "parameters", default=[]):
            self.variables[f"workflow.parameters.{parameter['name']}"] = parameter["value"]

    def start(self, name):
        calls = (
            call
            for template in self.templates.values()
            for group in template.get("steps") or [dig(template, "dag", "tasks", default=[])]
            for call in group
        )
        return self._start(next(call for call in calls if call["name"] == name))

    def run(self, name, expect=0):
        return self.finish(name, self.start(name), expect)

    def finish(self, name, pod, expect=0):
        result = pod.wait()
        assert result.exit_code == expect, result.log
        for key, value in result.outputs.items():
            for scope in ("steps", "tasks"):
                self.variables[f"{scope}.{name}.outputs.parameters.{key}"] = value
        return result

    def run_exit_handler(self):
        handler = self.workflow["spec"]["onExit"]
        steps = self.templates[handler].get("steps")
        return self.finish(handler, self._start(steps[0][0] if steps else {"template": handler}))

    def close(self):
        for pod in self.pods:
            with pod.process:
                pod.process.kill()

    def _start(self, call):
        if reference := call.get("templateRef"):
            template = self.library[reference["template"]]
        else:
            template = self.templates[call["template"]]
        declared = dig(template, "inputs", "parameters", default=[])
        given = substitute(dig(call, "arguments", "parameters", default=[]), self.variables)
        values = {p["name"]: p["default"] for p in declared if "default" in p}
        values |= {p["name"]: p["value"] for p in given}
        local = {f"inputs.parameters.{name}": value for name, value in values.items()}
        root = self.folder / f"{self.workflow['metadata']['name']}-{len(self.pods)}"
        self.pods.append(Pod(substitute(template, self.variables | local), root, self.env))
        return self.pods[-1]
