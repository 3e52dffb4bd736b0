import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest
import torch

from model.loading import load_network
from qship.settings.reading import ModelOptions
from train.ranks import joined_ranks
from train.run_folder import claimed

SAMPLES = Path(__file__).parent.parent / "samples"
QUICK = ["--games", "8", "--moves", "8", "--updates", "2", "--batch-size", "16", "--eval-games", "4"]
TINY = [*QUICK, "--arch-args", '{"channels": 2, "head": 2}', "--replay-size", "100"]


def weights(path):
    return torch.cat([value.flatten() for value in torch.load(path)["state_dict"].values()])


def metrics(folder):
    """Without the clocks, which no seed can fix."""
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in rows]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_short_run_learns_and_leaves_its_files(train):
    result = train("--steps", 6, "--eval-every", 3, "--games", 32, "--eval-games", 40, "--keep-checkpoints")
    assert result.status == 0 and "best.pth is from step 6" in result.out
    folder = Path("runs/run-1")
    first, _, last = metrics(folder)
    assert last["sound_moves"] > max(0.6, first["sound_moves"])  # Random moves have 0.41.
    assert torch.equal(weights(folder / "best.pth"), weights(folder / "checkpoints" / "step-000006.pth"))
    lines = ElementTree.parse(folder / "curve.svg").findall(".//{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [3] * 6

    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    logged = events.EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in logged] == [1, 3, 6]


def test_a_run_repeats_exactly_from_its_record(train):
    train(*TINY, "--steps", 3, "--seed", 5, "--target-rule", "mirror", "-o", "a")
    train("--config", "a/config.toml", "-o", "b")
    train("--config", "a/config.toml", "--seed", 6, "-o", "c")
    assert torch.equal(weights("a/best.pth"), weights("b/best.pth")) and metrics("a") == metrics("b")
    assert not torch.equal(weights("a/best.pth"), weights("c/best.pth"))


@pytest.mark.parametrize("arch", ["lines", "conv", "dense", "ConvNetNoMem", "ConvNetNoGroup7"])
def test_each_network_trains_and_loads_with_no_flags(train, arch):
    assert (
        train(*QUICK, "--steps", 1, "--updates", 1, "--backup", "played", "--arch", arch, "-o", "a").status
        == 0
    )
    assert load_network(Path("a/best.pth"), ModelOptions()).arch == arch


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize(("stop", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_run_resumes_as_if_it_had_never_stopped(train, stop, status):
    settings = [*TINY, "--steps", "12", "--save-seconds", "0"]
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    command = [
        "sh",
        "-c",
        'trap "" INT; exec "$@"',
        "sh",
        sys.executable,
        "-m",
        "train",
        *settings,
        "-o",
        "a",
    ]
    with subprocess.Popen(command) as process:
        while not Path("a/best.pth").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(getattr(signal, stop))
    assert process.returncode == status
    assert "from step" in train("-o", "a", "--resume").err
    train(*settings, "-o", "b")
    assert torch.equal(weights("a/best.pth"), weights("b/best.pth")) and metrics("a") == metrics("b")


def test_a_run_of_version_1_resumes_with_a_new_bound(train):
    shutil.copytree(SAMPLES / "run-v1", "runs/old")
    before = metrics("runs/old")
    assert "is complete" in train("--resume").err
    assert train("--resume", "--steps", 4).status == 0
    assert metrics("runs/old")[:-1] == before and metrics("runs/old")[-1]["step"] == 4


def test_a_run_ends_on_time(train):
    assert train(*TINY, "--minutes", 0.01, "-o", "a").status == 0
    assert json.loads(Path("a/metrics.jsonl").read_text().splitlines()[-1])["seconds"] >= 0.6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "already holds a run"),
        (["--resume", "--arch-args", '{"head": 3}'], "cannot change"),
        (["--resume", "--seed", 9], "seed = 0"),
    ],
)
def test_an_old_run_is_never_overwritten(train, words, message):
    shutil.copytree(SAMPLES / "run-v1", "a")
    before = contents("a")
    result = train("-o", "a", *words)
    assert result.status == 2 and message in result.err
    assert {path: path.read_bytes() for path in before} == before


def test_a_damaged_or_busy_run_is_refused(train):
    shutil.copytree(SAMPLES / "run-v1", "a")
    with claimed(Path("a"), resume=True):
        assert "Another process" in train("-o", "a", "--resume").err
    Path("a/state.bin").write_bytes(Path("a/state.bin").read_bytes()[:5000])
    assert "state.bin is damaged" in train("-o", "a", "--resume").err


def test_a_loss_of_nan_stops_the_run_and_spares_its_files(train):
    train(*TINY, "--steps", 1, "-o", "a")
    before = weights("a/best.pth")
    result = train("-o", "a", "--resume", "--steps", 20, "--learning-rate", 1e20)
    assert result.status == 1 and "NaN" in result.err
    assert torch.equal(weights("a/best.pth"), before)
    assert train("-o", "a", "--resume", "--steps", 2, "--learning-rate", 0.001).status == 0


@pytest.mark.parametrize(
    ("words", "toml", "message"),
    [
        (["--minutes", "-1"], "", "minutes cannot be -1"),
        (["--minutes", "nan"], "", "minutes cannot be nan"),
        (["--steps", "0"], "", "learn nothing"),
        (["--arch", "big"], "", "one of lines, conv, dense"),
        (["--arch-args", '{"depth": 2}'], "", "It takes: channels"),
        (["--device", "tpu"], "", "no device 'tpu'"),
        (["--resume"], "", "no run in runs"),
        ([], "minuets = 5", "Did you mean minutes?"),
        ([], 'steps = "5"', "c.toml: steps cannot be '5'"),
        ([], "steps = true", "a whole number"),
        ([], "steps: 5", "not valid TOML"),
        ([], "version = 2", "Upgrade"),
    ],
)
def test_bad_settings_are_explained_and_leave_nothing(train, words, toml, message):
    Path("c.toml").write_text(f"# Mine\r\n{toml}", encoding="utf-8-sig")
    result = train("--config", "c.toml", *words)
    assert result.status == 2 and message in result.err
    assert not Path("runs").exists()


def test_what_is_not_installed_exits_with_3(train, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "bitbully", None)
    monkeypatch.setenv("QSHIP_CACHE", "empty")
    for words, remedy in ((["--device", "cuda"], "--device cpu"), (["--config", "pretrained"], "[solver]")):
        result = train(*words)
        assert result.status == 3 and remedy in result.err


def test_two_ranks_play_their_own_games_and_share_one_network(train, run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    words = [*TINY, "--steps", 3, "--target-rule", "mirror", "-o", "a"]
    result = run(*launch, "-m", "train", *words, env=os.environ | loopback)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Trained for") == 1
    first, second = torch.load("a/state.bin")["learners"]
    assert all(torch.equal(value, second["policy"][key]) for key, value in first["policy"].items())
    assert first["self_play"] != second["self_play"]
    assert "torchrun --nproc-per-node 2 -m train -o a --resume" in train("-o", "a", "--resume").err


@pytest.mark.parametrize(
    ("device", "has_nccl", "backend"),
    [("cuda", True, "nccl"), ("cuda", False, "gloo"), ("cpu", True, "gloo")],
)
def test_ranks_join_through_a_backend_that_the_platform_has(monkeypatch, device, has_nccl, backend):
    distributed = Mock(**{"is_nccl_available.return_value": has_nccl})
    monkeypatch.setattr("train.ranks.distributed", distributed)
    monkeypatch.setattr("train.ranks._device", lambda name, _: torch.device(name))
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with joined_ranks(device):
        distributed.init_process_group.assert_called_once_with(backend)


def test_help_imports_nothing_heavy_beside_a_users_model_py(run, tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit('the wrong model')")
    result = run("train", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0 and "--resume" in result.stdout
    assert "train.config" in result.stderr and "torch" not in result.stderr and "numpy" not in result.stderr
