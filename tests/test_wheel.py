"""A wheel and a git URL install every file, and run the commands that no recipe has from another folder."""

import subprocess

import pytest

from qship.runtimes.browser import npm
from tests.browser_support import skip_outside_ci
from tests.conftest import ROOT
from tests.installations import folder_of, installed, packages_in

PACKAGES = ("qship", "model", "train", "verify", "export", "web_demo")


def files_in(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("[!.]*") if path.is_file())
    return {path.relative_to(root) for path in paths if path.suffix != ".pyc"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_no_file_is_left_out(source, tmp_path_factory):
    assert files_in(packages_in(folder_of(source, tmp_path_factory))) == files_in(ROOT)


def test_the_pretrained_network_training_and_the_demo(tmp_path, tmp_path_factory):
    with skip_outside_ci():
        npm.fetch(npm.LITERT_JS)
    options = {"cwd": tmp_path, "env": installed("wheel", tmp_path_factory), "text": True}

    def run(*words):
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, **options).stdout

    folder = folder_of("wheel", tmp_path_factory)
    assert run("python", "-c", "import model; print(model.__file__)").startswith(str(folder))
    assert "same move on 256 of 256" in run("qship", "export", "tflite", "pretrained")
    run("qship", "train", "--steps", "3", "-o", "run")
    assert (tmp_path / "run" / "best.pth").exists()
    run("qship", "web", "build", "pretrained.tflite", "-o", "site")
    assert {"index.html", "model.tflite", "litert.js"} <= {
        path.name for path in (tmp_path / "site").iterdir()
    }
