"""The wheel, installed in a new environment, runs every command from another folder."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

from qship.runtimes.browser import npm
from tests.browser_support import skip_outside_ci
from tests.conftest import ROOT


def test_the_wheel(tmp_path):
    with skip_outside_ci():
        npm.fetch(npm.LITERT_JS)
    source, environment, work = (tmp_path / name for name in ("source", "environment", "work"))
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "node_modules", "*.egg-info", "runs", "site", "build"),
    )
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, source], check=True)
    shutil.rmtree(source)
    venv.create(environment, with_pip=False)
    paths = sysconfig.get_paths(scheme="venv", vars={"base": environment, "platbase": environment})
    python, qship = (
        shutil.which(name, path=paths["scripts"]) or f"{paths['scripts']}/{name}"
        for name in ("python", "qship")
    )
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel], check=True
    )
    # The dependencies are borrowed. A path entry does not bring the checkout's editable install along.
    (environment / paths["purelib"] / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    work.mkdir()

    def run(*words):
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.run(words, cwd=work, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert run(python, "-c", "import model; print(model.__file__)").startswith(str(environment))
    assert "same move on 256 of 256" in run(qship, "export", "tflite", "pretrained", "--save")
    assert "wasm: largest error" in run(qship, "export", "wasm", "pretrained", "--save")
    assert "Built 2 of 2" in run(qship, "build")
    assert "2 of 2 models pass" in run(qship, "check")
    assert "2 pass" in run(qship, "verify", "pretrained", "--boards", "16")
    run(qship, "train", "--steps", "3", "-o", "run")
    assert (work / "run" / "best.pth").exists()
    assert "sound" in run(qship, "train", "eval", "random").lower()
    run(qship, "web", "build", "pretrained.tflite", "-o", "site")
    assert {"index.html", "model.tflite", "litert.js"} <= {path.name for path in (work / "site").iterdir()}
