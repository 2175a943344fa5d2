"""Each step's own command, run under a service account that has only the shipped RBAC."""

import json
import os
import re
import runpy
import subprocess
from itertools import product

import jsonschema
import pytest
import yaml
from hera.workflows import DAG, Steps, Workflow

from e2e.standins.argo import WorkflowRun
from e2e.support import ROOT, shared, wait_until
from launcher import Disaggregated, Launcher, Role, RunFailed, Training, Volume
from launcher.argo import ArgoLauncher
from launcher.argo.workflow import WORKFLOW
from launcher.kube import kinds, labels
from launcher.kube.objects import name_of
from launcher.sandbox.install import install
from launcher.spec.template import main_container

pytestmark = pytest.mark.crds("argo-workflows/argoproj.io_workflows.yaml")

TEMPLATES = ROOT / "templates" / "argo"
LIBRARY = yaml.safe_load((TEMPLATES / "workflow-template.yaml").read_text())
HOSTILE = "<script>'\" $(HOME) $$ `id` \\ {{x}}"
ARGO = ArgoLauncher(image="launcher:1")
SERVICE = Disaggregated(name="s", image="i", decode=Role(gpus=8))
JOB = Training(name="j", image="i", nodes=2)

BY_HAND = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: by-hand-}
spec:
  entrypoint: main
  onExit: exit
  arguments: {parameters: [{name: replicas, value: "2"}]}
  templates:
    - name: main
      steps:
        - - name: delete
            templateRef: {name: launcher, template: delete}
            arguments: {parameters: [{name: run, value: "{{steps.serve.outputs.parameters.run}}"}]}
    - name: exit
      steps: [[{name: clean-up, templateRef: {name: launcher, template: clean-up}}]]
"""


def by_hand():
    """Its first step is the manual's, with text added that the kubelet would expand."""
    (snippet,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "argo.md").read_text(), re.S)
    (serve,) = yaml.safe_load(snippet)
    parameters = serve["arguments"]["parameters"]
    parameters[-1]["value"] += "env: {A: $$}\n"
    parameters.append({"name": "fill-2", "value": "env.B=$$ $(LAUNCHER_FILL_1)"})
    workflow = yaml.safe_load(BY_HAND)
    workflow["spec"]["templates"][0]["steps"].insert(0, [serve])
    return workflow


def pipeline():
    return runpy.run_path(str(ROOT / "examples" / "argo_pipeline.py"))["workflow"]


def steps_of(**workloads):
    """Each value is a workload, or a workload and its step's options."""
    with Workflow(generate_name="test-", entrypoint="main") as workflow:
        with Steps(name="main"):
            for name, given in workloads.items():
                workload, options = given if isinstance(given, tuple) else (given, {})
                ARGO.submit(name, workload, **options)
        workflow.on_exit = ARGO.exit_handler()
    return workflow.to_dict()


def dag_with_hostile_text():
    def train(rate, note, text):
        print(json.dumps([rate, note, text, os.environ["OWN"], os.environ["FILLED"]]))

    own = HOSTILE + " \x1b[2J {{workflow.name}} {{item.a}} {{"
    job = Training(
        name="j",
        image="i",
        gpus=0,
        function=train,
        args={"rate": 0.1, "text": own},
        env={"OWN": own},
    )
    arguments = {"rate": "3e-4", "note": HOSTILE}
    with Workflow(generate_name="dag-", entrypoint="main", arguments=arguments) as workflow:
        rate, note = map(workflow.get_parameter, arguments)
        with DAG(name="main"):
            fill = {"args.rate": rate, "args.note": note, "env.FILLED": f"<{note}>"}
            task = ARGO.submit("train", job, fill=fill)
            task >> ARGO.delete("delete", task)
    return workflow.to_dict(), [3e-4, HOSTILE, own, own, f"<{HOSTILE}>"]


@pytest.fixture
def rbac(api, namespace):
    text = (TEMPLATES / "rbac.yaml").read_text().replace("default", namespace)
    return [api.apply(obj) for obj in yaml.safe_load_all(text)]


@pytest.fixture
def start(rbac, sandbox, api, namespace, tmp_path):
    """Creates a Workflow, and returns what runs its steps."""
    env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig_for("launcher", namespace))}
    sandbox.add_rack("a", 18)
    runs = []

    def create(workflow):
        workflow["metadata"]["namespace"] = namespace
        runs.append(WorkflowRun(api.create(workflow), tmp_path, env, LIBRARY["spec"]["templates"]))
        return runs[-1]

    yield create
    for run in runs:
        run.close()


def run_names(launcher):
    return {status.name for status in launcher.list()}


def pods_of(api, namespace, run):
    return api.list(kinds.POD, namespace, labels=f"{labels.RUN}={run}")


def env_of(pod):
    return {entry["name"]: entry.get("value") for entry in main_container(pod)["env"]}


def test_the_workflows_pass_argos_linter_and_schema(tmp_path):
    schema = json.loads(shared("crds", "argo-workflows", "schema.json").read_text())
    documents = {
        "pipeline": yaml.safe_load(pipeline().to_yaml()),
        "dag": dag_with_hostile_text()[0],
        "by-hand": by_hand(),
        "library": LIBRARY,
    }
    for name, document in documents.items():
        definition = f"#/definitions/io.argoproj.workflow.v1alpha1.{document['kind']}"
        wanted = {"$ref": definition, "definitions": schema["definitions"]}
        jsonschema.Draft202012Validator(wanted).validate(document)
        (tmp_path / f"{name}.json").write_text(json.dumps(document))

    def lint():
        command = [install(["argo-cli"]) / "argo", "lint", "--offline", "--no-color", tmp_path]
        return subprocess.run(command, capture_output=True, text=True)

    (tmp_path / "library.json").unlink()
    assert lint().returncode == 1
    (tmp_path / "library.yaml").write_text((TEMPLATES / "workflow-template.yaml").read_text())
    result = lint()
    assert result.returncode == 0, result.stdout + result.stderr


def test_train_serve_evaluate_and_clean_up(start, sandbox, api, namespace, launcher):
    sandbox.configure(run=0.2)
    workflow = start(pipeline().to_dict())

    train = workflow.run("train")
    assert train.outputs["phase"] == "Succeeded"
    assert train.progress[-1] == "33/33" and len(train.progress) > 1
    assert env_of(pods_of(api, namespace, train.outputs["run"])[0])["LR"] == "3e-4"

    serve = workflow.run("serve").outputs
    assert (serve["phase"], serve["diagnosis"]) == ("Running", "")
    assert serve["endpoint"] == launcher.get(serve["run"]).endpoint

    evaluate = workflow.run("evaluate").outputs
    assert env_of(pods_of(api, namespace, evaluate["run"])[0])["URL"] == serve["endpoint"]
    notes = launcher.get(serve["run"]).status().notes
    # The model is a path in the container. No other check may lack a right.
    (skipped,) = (note for note in notes if "skipped" in note.lower())
    assert skipped.startswith("The model check")

    launcher.submit(Training(name="bystander", image="i", gpus=0), until="Succeeded")
    workflow.run_exit_handler()
    assert run_names(launcher) == {"bystander"}
    assert not api.list(kinds.COMPUTE_DOMAIN, namespace)


def test_users_text_reaches_the_pod_as_text(start, sandbox, launcher):
    sandbox.configure(execute=True)
    manifest, expected = dag_with_hostile_text()
    workflow = start(manifest)
    run = launcher.get(workflow.run("train").outputs["run"])
    assert [json.loads(line.text) for line in run.logs()] == [expected]
    workflow.run("delete")
    assert run_names(launcher) == set()


def test_the_workflow_template_submits_and_deletes(start, api, namespace, launcher):
    workflow = start(by_hand())
    outputs = workflow.run("serve").outputs
    assert outputs["run"].startswith("serve-") and outputs["phase"] == "Running"
    assert launcher.get(outputs["run"]).status().gpus == 16
    env = env_of(pods_of(api, namespace, outputs["run"])[0])
    assert (env["A"], env["B"]) == ("$$$$", "$$$$ $$(LAUNCHER_FILL_1)")  # escaped for the kubelet
    workflow.run("delete")
    assert run_names(launcher) == set()
    workflow.run_exit_handler()


def test_exit_codes_tell_argo_what_to_retry(start, sandbox):
    sandbox.fill_rack("a")
    unmountable = SERVICE.model_copy(update={"volumes": [Volume(claim="absent", mount="/a")]})
    workflow = start(
        steps_of(
            full=(SERVICE, {"timeout": "3s"}),
            refused=unmountable,
            wrong=(SERVICE, {"fill": {"decode.replicas": "{{x}}"}}),
        )
    )
    pods = {name: workflow.start(name) for name in ("full", "refused", "wrong")}
    assert workflow.finish("full", pods["full"], expect=75).outputs["diagnosis"]
    refused = workflow.finish("refused", pods["refused"], expect=1)
    assert refused.message == refused.outputs["diagnosis"]
    assert refused.message.startswith("missing-volume: ")
    assert "decode.replicas" in workflow.finish("wrong", pods["wrong"], expect=2).message


def test_a_drained_step_leaves_its_run_and_the_retry_attaches(start, sandbox, api, namespace):
    workflow = start(steps_of(train=JOB))
    first = workflow.start("train")
    wait_until(lambda: first.outputs()["phase"] == "Running")
    before = {pod["metadata"]["uid"] for pod in api.list(kinds.POD, namespace)}
    first.process.terminate()
    workflow.finish("train", first, expect=143)

    second = workflow.start("train")
    wait_until(lambda: second.outputs()["phase"] == "Running")
    sandbox.finish("train-*")
    assert workflow.finish("train", second).outputs["phase"] == "Succeeded"
    assert {pod["metadata"]["uid"] for pod in api.list(kinds.POD, namespace)} == before


@pytest.mark.parametrize(("shutdown", "service_stays"), [("Stop", True), ("Terminate", False)])
def test_cancelling_frees_the_gpus(start, api, namespace, launcher, shutdown, service_stays):
    workflow = start(steps_of(serve=SERVICE, train=JOB))
    train = workflow.start("train")
    service = workflow.run("serve").outputs["run"]
    wait_until(lambda: train.outputs()["phase"] == "Running")
    api.patch(WORKFLOW, name_of(workflow.workflow), namespace, {"spec": {"shutdown": shutdown}})
    train.process.terminate()
    job = workflow.finish("train", train, expect=143).outputs["run"]
    assert not pods_of(api, namespace, job)
    # After a stop, the service is the exit handler's to delete.
    assert run_names(launcher) == ({service} if service_stays else set())


def test_deleting_the_workflow_takes_its_runs_unless_kept(start, sandbox, api, namespace, launcher):
    sandbox.restart_controller_manager()  # so that the garbage collector knows Workflows
    workflow = start(steps_of(owned=SERVICE, kept=(SERVICE, {"keep": True})))
    pods = {name: workflow.start(name) for name in ("owned", "kept")}
    owned, kept = (workflow.finish(name, pod).outputs["run"] for name, pod in pods.items())
    api.delete(workflow.workflow)
    wait_until(lambda: not pods_of(api, namespace, owned))
    workflow.run_exit_handler()
    assert run_names(launcher) == {kept}
    assert launcher.get(kept).status().phase == "Running"


def right_used(method, path, query):
    """What RBAC asks of a request, as (group, resource, verb); None for discovery."""
    pattern = r"/(?:api|apis/([^/]+))/[^/]+(?:/namespaces/[^/]+)?/([^/]+)(/[^/]+)?(/[^/]+)?"
    if not (match := re.fullmatch(pattern, path)):
        return None
    group, resource, name, subresource = (part or "" for part in match.groups())
    reading = "get" if name else "watch" if (query or {}).get("watch") else "list"
    verb = {"GET": reading, "POST": "create"}.get(method, method.lower())
    return group, resource + subresource, verb


def test_the_rbac_is_enough_to_keep_a_claim_that_was_scratch(rbac, sandbox, api, namespace):
    def job(keep):
        volumes = [Volume(claim="data", mount="/data", size="1Gi", keep=keep)]
        return Training(name="job", image="i", nodes=1, volumes=volumes)

    sandbox.add_rack("a", 2)
    limited = Launcher(kubeconfig=sandbox.kubeconfig_for("launcher", namespace))
    limited.submit(job(keep=False))
    assert limited.submit(job(keep=True), replace=True).delete()
    assert "deletionTimestamp" not in api.get(kinds.VOLUME_CLAIM, "data", namespace)["metadata"]


def test_the_rbac_grants_what_launcher_asks_for_and_no_more(rbac, sandbox, namespace, monkeypatch):
    sandbox.add_rack("a", 8)
    sandbox.crash("fails-*", exit_code=3)
    limited = Launcher(kubeconfig=sandbox.kubeconfig_for("launcher", namespace))
    used, send = set(), limited._api._send

    def recording(method, path, query, *args, **options):
        used.add(right_used(method, path, query))
        return send(method, path, query, *args, **options)

    monkeypatch.setattr(limited._api, "_send", recording)
    monkeypatch.setattr("launcher.driver.lease._RENEW_SECONDS", 0)
    volumes = [Volume(claim="scratch", mount="/scratch", size="1Gi", keep=False)]
    service = Disaggregated(
        name="serves", image="i", engine="vllm", model="m", decode=Role(gpus=8), volumes=volumes
    )
    limited.submit(service).delete()
    with pytest.raises(RunFailed):
        limited.submit(Training(name="fails", image="i", nodes=2), until="Succeeded")
    limited.delete("fails")

    granted = {
        (group, resource, verb)
        for role in rbac
        for rule in role.get("rules", ())
        for group, resource, verb in product(rule["apiGroups"], rule["resources"], rule["verbs"])
    }
    used.discard(None)
    assert used <= granted
    # `get` tells whose an object is when a create conflicts, and reveals no more than `list`.
    used |= {(group, resource, "get") for group, resource, verb in used if verb == "create"}
    for_placeholders = ("batch", "jobs", "patch")
    assert {right for right in granted - used if right[0] != WORKFLOW.group} == {for_placeholders}


@pytest.mark.parametrize("ending", ["deadline", "deletion"])
def test_a_step_signalled_as_its_workflow_ends_deletes_its_run(
    start, api, namespace, launcher, ending
):
    workflow = start(steps_of(train=JOB))
    train = workflow.start("train")
    wait_until(lambda: train.outputs()["phase"] == "Running")
    overdue = {
        "spec": {"activeDeadlineSeconds": 1},
        "status": {"startedAt": "2020-01-01T00:00:00Z"},
    }
    held = {"metadata": {"finalizers": ["example.com/hold"]}}  # or the collector would do it
    name = name_of(workflow.workflow)
    api.patch(WORKFLOW, name, namespace, overdue if ending == "deadline" else held)
    if ending == "deletion":
        api.delete(workflow.workflow)
    train.process.terminate()
    workflow.finish("train", train, expect=143)
    assert run_names(launcher) == set()
