"""Each thing that a build reads or writes is changed in turn, and `check` must say which."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

from export.project.entries import read_entries
from export.project.lock import Lock
from tests.conftest import ROOT

FILES = {
    "qship.toml": """
[defaults]
model = "a.pth"
arch = "model.py:Net"
input_shapes = "1,1,2,2"

[models.arrays]
output = "arrays.tflite"
inputs = "real.npz"
labels = "labels.txt"

[models.images]
output = "images.tflite"
inputs = "photos"
wrapper = "wrap.py:Wrap"

[models.stream]
output = "stream.onnx"
inputs = "data.py:samples"
domain = "game.py:Game"

[models.again]
output = "firmware"
target = "c"
inputs = "data.py:samples"

[models.side]
model = "net.onnx"
output = "firmware"
target = "c"
arch = false
""",
    "model.py": """import torch, layers
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
    def forward(self, x):
        import late
        return super().forward(x.flatten(1)) * layers.GAIN + late.SHIFT
""",
    "layers.py": "import json\nGAIN = json.load(open('config.json'))['gain']\n",
    "config.json": '{"gain": 2}\n',
    "late.py": "SHIFT = 1\n",
    "wrap.py": """import os, torch
def Wrap(network):
    os.listdir("photos"), open("photos/stats.json").read()
    return torch.nn.Sequential(network)
""",
    "photos/stats.json": "{}\n",
    "game.py": "class Game:\n    def show(self, inputs):\n        return 'a game'\n",
    "data.py": """import glob, numpy as np, safetensors.numpy, torch
class Indexed:
    def __len__(self): return 1
    def __getitem__(self, index): return np.load("forked.npy")
def samples():
    yield from map(np.load, sorted(glob.glob("clips/*/*.npy")))
    yield safetensors.numpy.load_file("native.safetensors")["x"]
    yield from torch.utils.data.DataLoader(Indexed(), batch_size=None, num_workers=1)
    open("log.txt", "a+").write("ran")
""",
    "labels.txt": "cat\ndog\nbird\n",
    "train.py": "print('No build imports this.')\n",
}
CODE = "arrays images stream again"


@pytest.fixture(scope="module")
def built(tmp_path_factory, micro):
    from safetensors.numpy import save_file

    folder, rng = tmp_path_factory.mktemp("built"), np.random.default_rng(0)
    for name in ("clips/yes", "photos/cat"):
        (folder / name).mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text if micro else text.replace('"c"', '"c"\nstandalone = true'))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 3))
    torch.save(network[1].state_dict(), folder / "a.pth")
    torch.onnx.export(network, torch.zeros(1, 1, 2, 2), folder / "net.onnx", dynamo=False)
    side = {"save_as_external_data": True, "location": "net.onnx.data", "size_threshold": 0}
    onnx.save(onnx.load(folder / "net.onnx"), folder / "net.onnx", **side)
    samples = rng.normal(size=(64, 1, 2, 2)).astype(np.float32)
    np.savez(folder / "real.npz", x=samples)
    save_file({"x": samples}, folder / "native.safetensors")
    for name in ("clips/yes/1.npy", "forked.npy"):
        np.save(folder / name, samples)
    for index in range(8):
        Image.fromarray(rng.integers(0, 256, (2, 2), np.uint8)).save(folder / f"photos/cat/{index}.png")
    done = subprocess.run(
        [sys.executable, "-m", "qship", "build"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(autouse=True)
def project(built, tmp_path, monkeypatch):
    """A copy is what another checkout has: the same content in other files."""
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def stale():
    lock = Lock(Path("qship.toml"))
    found = {entry.name: lock.changes_since_build(entry) for entry in read_entries(Path("qship.toml"))}
    return {name: changes for name, changes in found.items() if changes}


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "models"),
    [
        *((name, CODE) for name in ("a.pth", "model.py", "layers.py", "late.py", "config.json")),
        *((name, "arrays") for name in ("real.npz", "labels.txt", "arrays.tflite")),
        *((name, "stream again") for name in ("data.py", "forked.npy", "native.safetensors")),
        *((name, "side") for name in ("net.onnx", "net.onnx.data", "firmware/net.c")),
        *((name, "images") for name in ("wrap.py", "photos/stats.json")),
        ("game.py", "stream"),
    ],
)
def test_each_changed_or_deleted_file_is_named(name, models):
    path = Path(name)
    path.write_bytes(path.read_bytes() + b" ")
    assert stale() == {model: [f"{path} has changed since it was built"] for model in models.split()}
    path.unlink()
    assert stale() == {model: [f"{path} is missing"] for model in models.split()}


def test_every_file_of_an_output_folder_counts():
    files = [path for path in Path("firmware").rglob("*") if path.is_file()]
    assert len(files) >= 6
    for path in files:
        aside = path.rename("aside")
        assert list(stale().values()) == [[f"{path} is missing"]]
        aside.rename(path)


@pytest.mark.parametrize(
    ("name", "models"), [("photos/cat/1.png", "images"), ("clips/yes/1.npy", "stream again")]
)
@pytest.mark.parametrize("change", ["edit", "delete", "add", "add a class"])
def test_a_folder_of_samples_is_followed(name, models, change):
    path, folder = Path(name), Path(name).parts[0]
    if change == "edit":
        path.write_bytes(path.read_bytes() + b" ")
    elif change == "delete":
        path.unlink()
    elif change == "add":
        shutil.copy(path, path.with_stem("new"))
    else:
        shutil.copytree(path.parent, Path(folder, "new"))
    assert stale() == {model: [f"{folder} has changed since it was built"] for model in models.split()}


def test_check_passes_what_was_only_touched_and_names_what_changed(run):
    for path in Path().rglob("*"):
        os.utime(path, (1, 1))
    for name in ("labels.txt", "model.py", "firmware/a.h"):  # As git does on Windows.
        Path(name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n"))
    for name in ("train.py", "log.txt", "photos/notes.txt", "clips/notes.txt", "firmware/main.c"):
        Path(name).write_text("Nothing reads this.")
    edit("qship.toml", "[defaults]", "[defaults]\nmax_size = '1M'")
    assert stale() == {}
    edit("game.py", "a game", "the game")
    done = run("qship", "check")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "4 of 5 models pass"), done.stdout
    assert "stream.onnx is stale: game.py has changed since it was built. Run:" in done.stdout


def test_labels_are_compared_where_no_lock_follows_them(run):
    Path("qship.lock").unlink()
    edit("qship.toml", 'model = "net.onnx"', 'model = "net.onnx"\nlabels = "labels.txt"')
    assert "its labels are not those of labels.txt" in run("qship", "check", "side").stdout


def test_a_checkpoint_that_is_replaced_during_the_build_is_stale(run):
    torch.save(nn.Linear(4, 3).state_dict(), "b.pth")
    Path("late.py").write_text("import shutil\nshutil.copy('b.pth', 'a.pth')\nSHIFT = 1")
    assert run("qship", "build", "arrays").returncode == 0
    assert stale()["arrays"] == ["a.pth changed during the build"]


def test_two_builds_at_once_keep_each_other_s_records(run):
    Path("qship.lock").unlink()
    inner = [sys.executable, "-m", "qship", "build", "side"]
    Path("late.py").write_text(f"import subprocess\nsubprocess.run({inner}, check=True)\nSHIFT = 1")
    assert run("qship", "build", "arrays").returncode == 0
    assert list(json.loads(Path("qship.lock").read_text())["outputs"]) == ["arrays.tflite", "firmware/net.c"]


def test_a_renamed_model_takes_the_place_of_its_old_files(run):
    Path("net.onnx").rename("newer.onnx")
    edit("qship.toml", "net.onnx", "newer.onnx")
    assert "it was built as firmware/net.c" in stale()["side"][0]
    assert run("qship", "build", "side").returncode == 0
    assert sorted(path.name for path in Path("firmware").glob("*.c")) == ["a.c", "newer.c"]
    assert stale() == {}
    assert run("qship", "check", "side").returncode == 0


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_the_lock_still_checks(run, version):
    shutil.copytree(ROOT / "tests" / "samples" / f"project-v{version}", "sample")
    assert run("qship", "check", cwd="sample").returncode == 0
    edit("sample/qship.toml", "precision", "seed = 1\nprecision")
    assert "is stale: it was built with" in run("qship", "check", cwd="sample").stdout
