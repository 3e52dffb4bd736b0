import compileall
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
ORIGINAL = ROOT.parent / "shared" / "data" / "model_793620001.pth"

# Tests run in parallel processes, and threads within each would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_configure(config):
    """Hundreds of tests start the command. Where bytecode is not cached, each would compile it anew."""
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        for package in ("qship", "model", "train", "verify", "export", "web_demo", "examples"):
            compileall.compile_dir(ROOT / package, quiet=1)


@pytest.fixture(autouse=True)
def _seeded():
    """Random weights are the same in every run, whichever tests came before."""
    import torch

    torch.manual_seed(0)


@pytest.fixture(scope="session")
def original_checkpoint():
    if not ORIGINAL.exists():
        pytest.skip("the original checkpoint has no licence, so it is not part of this repository")
    return ORIGINAL


@pytest.fixture
def run(tmp_path):
    """Run `python -m PACKAGE ...` as a user would, in the test's own folder."""

    def run_module(*words, cwd=tmp_path, **options):
        command = [sys.executable, "-m", *map(str, words)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)

    return run_module


@pytest.fixture(scope="session")
def workers():
    from qship.processes.workers import Workers

    with Workers() as started:
        yield started


@pytest.fixture(scope="session")
def micro():
    """The runtime's name, or nothing on a platform that has no build of it."""
    return ("micro",) if (sys.platform, platform.machine()) == ("linux", "x86_64") else ()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A bare ConvNetNoMem state dict with random weights. Tests must not write beside it."""
    import torch

    from model.networks import ConvNetNoMem

    torch.manual_seed(0)
    network, path = ConvNetNoMem(), tmp_path_factory.mktemp("checkpoint") / "net.pth"
    for layer in network.children():
        torch.nn.init.kaiming_normal_(layer.weight)
    torch.save(network.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def exported(checkpoint):
    """That checkpoint's ONNX and TFLite files."""
    import export

    return {"onnx": export.to_onnx(checkpoint).path, "tflite": export.to_tflite(checkpoint).path}


@pytest.fixture
def ship(workers, tmp_path):
    """`to_tflite` and its like, on the workers that the tests share."""
    from export.backends import TARGETS
    from export.job import run_export
    from qship.names import UserPackages
    from verify.source import as_model

    def export_model(model, output=None, target="tflite", **keywords):
        target = TARGETS[target]
        output = output or tmp_path / f"shipped{target.suffix}"
        return run_export(
            target, as_model(model, UserPackages()), output, target.settings(**keywords), workers
        )

    return export_model


@pytest.fixture
def check(workers):
    """`check`, on the workers that the tests share."""
    from qship.names import UserPackages
    from qship.settings.judging import CheckSettings
    from verify.checking import check_files
    from verify.source import as_model

    return lambda model, *files, **keywords: check_files(
        as_model(model, UserPackages()), files, CheckSettings(**keywords), workers
    )
