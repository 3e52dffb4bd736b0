"""qship in a new environment, from a wheel or from a git URL. A run of the tests installs each once."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

from filelock import FileLock

from tests.conftest import ROOT

_HIDDEN = (".git", ".venv*", ".bench", ".zoo", ".*_cache")
_BUILT = ("__pycache__", "node_modules", "*.egg-info", "runs", "site", "build", "dist")


def folder_of(source, tmp_path_factory):
    """`source` is "wheel" or "git"."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"from-{source}"
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder / "installed").exists():
            _install(source, folder)
            done.touch()
    return folder


def installed(source, tmp_path_factory):
    """Gives the variables of a shell in which that environment is active."""
    path = os.pathsep.join([str(folder_of(source, tmp_path_factory) / "bin"), os.environ["PATH"]])
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {"PATH": path}


def packages_in(folder):
    return Path(sysconfig.get_path("purelib", "venv", {"base": folder, "platbase": folder}))


def _install(source, folder):
    venv.create(folder, clear=True)
    # The dependencies are borrowed. A path entry does not bring the checkout's editable install along.
    (packages_in(folder) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "qship")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(*_HIDDEN, *_BUILT))
        requirement = _wheel(copy) if source == "wheel" else _repository(copy)
        options = ["--no-deps", "--no-build-isolation", "--ignore-installed", "--no-index"]
        _run([folder / "bin/python", "-m", "pip", "install", *options, requirement], scratch)


def _wheel(copy):
    """It is built from the source distribution, so that is whole too."""
    _run([sys.executable, "-m", "build", "--no-isolation"], copy)
    [wheel] = copy.glob("dist/*.whl")
    return wheel


def _repository(copy):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        _run(["git", *words], copy)
    return f"git+{copy.as_uri()}"


def _run(command, folder):
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("PYTHONPATH", "GIT_"))
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
