"""A newcomer's first minutes: install into an empty environment, init, submit."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from e2e.support import FULL, ROOT

UV = shutil.which("uv")


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    installer = "uv" if UV else "pip"
    run(sys.executable, "-m", "build", "--wheel", "--installer", installer, "-o", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    if not FULL:
        pytest.skip("set LAUNCHER_E2E_FULL=1 to install from git as well")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_init_then_submit_reaches_running(source, tmp_path):
    package, venv = source(tmp_path), tmp_path / "venv"
    if UV:
        run(UV, "venv", "--python", sys.executable, venv)
        run(UV, "pip", "install", "--python", venv / "bin" / "python", package)
    else:
        run(sys.executable, "-m", "venv", venv)
        run(venv / "bin" / "pip", "install", "--no-compile", package)
    env = os.environ | {"KUBECONFIG": str(tmp_path / "absent"), "PYTHONPATH": ""}
    here = {"cwd": tmp_path, "env": env}
    launcher = venv / "bin" / "launcher"

    run(launcher, "init", **here)
    status = json.loads(run(launcher, "submit", "--sandbox", "-o", "json", **here))

    assert status["phase"] == "Running"
    assert status["ready"] == status["pods"] > 0
    # The notebook view needs a data file from the wheel.
    html = "import launcher as l; print(l.Launcher().plan(l.load('workload.yaml'), fleet=l.Fleet())"
    assert ".rl-tray{" in run(venv / "bin" / "python", "-c", f"{html}._repr_html_())", **here)
