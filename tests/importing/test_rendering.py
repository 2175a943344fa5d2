"""What an imported Dynamo recipe renders to, under the operator and without it."""

import pytest

from launcher import Disaggregated, Fleet, Launcher, Role
from launcher.importers import import_manifest
from launcher.kube.labels import POD_INDEX, ROLE
from launcher.kube.objects import dig, merge
from tests.importing.running import command_line
from tests.importing.samples import OWN, data_of, edited, upstream

RECIPES = ["deepseek-r1-trtllm-wide-ep-gb200", "deepseek-r1-vllm-gb200-16gpu"]


def rendered(workload, runtime):
    return Launcher(namespace="ns").render(
        workload.model_copy(update={"runtime": runtime}), fleet=Fleet(racks=1)
    )


def ranks(workload, role):
    """The role's pods on the native runtime, in order."""
    pods = []
    for obj in rendered(workload, "native"):
        if dig(obj, "spec", "template", "metadata", "labels", ROLE) == role:
            first = dig(obj, "spec", "ordinals", "start", default=0)
            for index in range(first, first + obj["spec"]["replicas"]):
                metadata = {"name": "p", "namespace": "ns", "uid": "u"}
                metadata["labels"] = {POD_INDEX: str(index)}
                pods.append(merge(obj["spec"]["template"], {"metadata": metadata}))
    return pods


def after(words, flag):
    assert words.count(flag) == 1, words
    return words[words.index(flag) + 1]


def test_a_plain_command_gets_the_multi_node_flags(tmp_path):
    service = import_manifest(OWN / "dynamo.yaml").workload
    leader, follower = (command_line(pod, tmp_path) for pod in ranks(service, "prefill"))
    for rank, words in enumerate((leader, follower)):
        assert words[:9] == [*service.prefill.command, *service.prefill.args]
        assert (after(words, "--nnodes"), after(words, "--node-rank")) == ("2", str(rank))
        assert after(words, "--master-addr").startswith("chat-prefill-0-0.")
        assert ("--headless" in words) == bool(rank)


def test_a_script_gets_them_inside_the_engines_own_command(tmp_path):
    service = import_manifest(OWN / "dynamo.yaml").workload
    for rank, pod in enumerate(ranks(service, "decode")):
        words = command_line(pod, tmp_path)
        assert after(words, "--data-parallel-start-rank") == str(4 * rank)
        assert after(words, "--data-parallel-size-local") == "4"
        assert after(words, "--data-parallel-address").startswith("chat-decode-0-0.")


def test_the_gb200_vllm_recipe_without_the_operator(tmp_path):
    service = import_manifest(upstream(f"dynamographdeployment/{RECIPES[1]}.yaml")).workload
    leader, follower = ranks(service, "decode")
    words = command_line(follower, tmp_path)
    assert after(words, "--data-parallel-start-rank") == "4"
    assert after(words, "--compilation-config") == '{"cudagraph_mode":"FULL_DECODE_ONLY"}'
    assert words.count("--data-parallel-hybrid-lb") == 1
    assert "startupProbe" in leader["spec"]["containers"][0]
    assert "startupProbe" not in follower["spec"]["containers"][0]


def sglang(script):
    role = Role(nodes=2, gpus_per_node=4, command=["sh", "-c", script])
    return Disaggregated(name="s", image="i", engine="sglang", decode=role)


@pytest.mark.parametrize(
    ("script", "own"),
    [
        ("exec python3 -m dynamo.sglang --a 'x; y' # dynamo.sglang", ["--a", "x; y"]),
        ('# python3 -m dynamo.sglang\npython3 -m dynamo.sglang "|" \\\n', ["|"]),
        ("A=$(echo 1; true) && python3 -m dynamo.sglang $(echo $A) >/dev/null 2>&1 & wait", ["1"]),
        (
            "echo 'python3 -m dynamo.sglang'\nif true; then python3 -m dynamo.sglang a#b; fi",
            ["a#b"],
        ),
        ("(python3 -m \\\n  dynamo.sglang a\\\n b) || true", ["a", "b"]),
    ],
)
def test_the_flags_land_on_the_right_command(script, own, tmp_path):
    words = command_line(ranks(sglang(script), "decode")[1], tmp_path)
    address = after(words, "--dist-init-addr")
    flags = ["--dist-init-addr", address, "--nnodes", "2", "--node-rank", "1"]
    assert words == ["python3", "-m", "dynamo.sglang", *own, *flags]


@pytest.mark.parametrize("script", ["python3 -m dynamo.sglang --nnodes 2", "./start.sh"])
def test_other_commands_are_left_alone(script):
    [main] = ranks(sglang(script), "decode")[1]["spec"]["containers"]
    assert (main["command"], main.get("args")) == (["sh", "-c", script], None)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_renders_back_with_its_containers_intact(recipe):
    path = upstream(f"dynamographdeployment/{recipe}.yaml")
    *others, original = data_of(path)
    objects = rendered(import_manifest(path).workload, "dynamo")
    [deployment] = [obj for obj in objects if obj["kind"] == "DynamoGraphDeployment"]
    components = {c["name"]: c for c in deployment["spec"]["components"]}
    assert components.keys() == {name.lower() for name in original["spec"]["services"]}

    for name, service in original["spec"]["services"].items():
        component, was = components[name.lower()], service["extraPodSpec"]["mainContainer"]
        spec = component["podTemplate"]["spec"]
        [main] = spec["containers"]
        assert component.get("multinode") == service.get("multinode")
        default = ["python3", "-m", "dynamo.frontend"]
        words = was.get("command", default) + was.get("args", [])
        assert main["command"] + main["args"] == words
        for key in was.keys() - {"env", "volumeMounts"}:
            assert main[key] == was[key]
        for entry in (*original["spec"].get("envs", ()), *was.get("env", ())):
            assert entry in main["env"]

        limits = dict(dig(service, "resources", "limits", default={}))
        if limits:
            limits["nvidia.com/gpu"] = limits.pop("gpu")
            assert main["resources"]["limits"] == main["resources"]["requests"] == limits
            assert service["resources"]["requests"].items() <= limits.items()
            assert len(main["resources"]["claims"]) == len(spec["resourceClaims"]) == 1
        else:
            assert not main.get("resources")

        expected = mounted(was, service["extraPodSpec"], others)
        for mount in service.get("volumeMounts", ()):
            expected[mount["mountPoint"]] = {"persistentVolumeClaim": {"claimName": mount["name"]}}
        if size := dig(service, "sharedMemory", "size"):
            expected["/dev/shm"] = {"emptyDir": {"medium": "Memory", "sizeLimit": size}}
        found = mounted(main, spec, objects)
        assert bool(found.pop("/etc/dynamo/topology", None)) == (name.lower() != "frontend")
        assert found == expected


def test_a_runtime_version_comes_back():
    versioned = ("      replicas: 2\n", "      replicas: 1\n      runtimeVersionOverride: 1.5.0\n")
    objects = rendered(import_manifest(edited("dynamo", versioned)).workload, "dynamo")
    [deployment] = [obj for obj in objects if obj["kind"] == "DynamoGraphDeployment"]
    versions = {
        c["name"]: c.get("runtimeVersionOverride") for c in deployment["spec"]["components"]
    }
    assert versions == {"prefill": None, "decode": None, "frontend": "1.5.0"}


def mounted(container, spec, objects):
    """What the container finds at each path: a volume's source, or a ConfigMap file's text."""
    maps = {obj["metadata"]["name"]: obj["data"] for obj in objects if obj["kind"] == "ConfigMap"}
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    found = {}
    for mount in container.get("volumeMounts", ()):
        volume, path = volumes[mount["name"]], mount["mountPath"]
        if "configMap" not in volume:
            found[path] = {key: value for key, value in volume.items() if key != "name"}
        elif "subPath" in mount:
            found[path] = maps[volume["configMap"]["name"]][mount["subPath"]]
        else:
            found |= {f"{path}/{k}": text for k, text in maps[volume["configMap"]["name"]].items()}
    return found
