"""Checkpoints as people really save them, and the ones that must be explained."""

import argparse
import collections
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from model.loading import load_network
from model.networks import ConvNetNoGroup7, ConvNetNoMem
from model.random_positions import random_positions
from qship import BadInputError
from qship.formats.kinds import path_beside
from qship.loading.checkpoint import save_checkpoint
from qship.settings.reading import ModelOptions

BOARDS = random_positions(8, np.random.default_rng(0)).boards()
SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(1)
    return ConvNetNoMem().eval()


def load(path, **options):
    return load_network(path, ModelOptions(**options))


def assert_loads_as(network, path, atol=1e-6, **options):
    np.testing.assert_allclose(
        load(path, **options).run([BOARDS])[0], network(torch.tensor(BOARDS)).detach(), atol=atol
    )


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def adam_state(network):
    copy = type(network)()
    optimiser = torch.optim.Adam(copy.parameters())
    copy(torch.tensor(BOARDS)).sum().backward()
    optimiser.step()
    return optimiser.state_dict()


FORMS = {
    "bare": lambda n: n.state_dict(),
    "stacked prefixes": lambda n: prefixed("module._orig_mod.model.", n.state_dict()),
    "beside an optimiser": lambda n: {
        "run": [{"brain": n.state_dict()}],
        "opt": adam_state(n),
        "loss": torch.ones(()),
    },
    "lightning": lambda n: {
        "state_dict": prefixed("model.", n.state_dict()),
        "optimizer_states": [adam_state(n)],
        "callbacks": {"Best": {"score": torch.ones(())}},
    },
    "with companions": lambda n: {
        "net": n.state_dict(),
        "best": np.float64(1),
        "steps": np.int32(3),
        "curve": np.arange(3.0),
        "rng": {"torch": torch.get_rng_state()},
        "seen": collections.Counter("aab"),
        "args": argparse.Namespace(out=Path("runs")),
        "log": collections.defaultdict(list, a=[1]),
        "recent": collections.deque([1.0], 5),
        "torch": torch.__version__,
    },
    "flat beside an epoch": lambda n: {**n.state_dict(), "epoch": 3},
    "double": lambda n: {key: value.double() for key, value in n.state_dict().items()},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("zipped", [True, False])
def test_saved_forms(net, tmp_path, form, zipped):
    torch.save(FORMS[form](net), tmp_path / "A.PTH.TAR", _use_new_zipfile_serialization=zipped)
    assert_loads_as(net, tmp_path / "A.PTH.TAR")


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_precision(tmp_path, dtype):
    network = ConvNetNoMem().to(dtype)
    torch.save(network.state_dict(), tmp_path / "a.ckpt")
    assert_loads_as(network.float(), tmp_path / "a.ckpt")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_newer_pickle_protocol_needs_trust(net, tmp_path, zipped):
    torch.save(net.state_dict(), tmp_path / "a.pth", pickle_protocol=4, _use_new_zipfile_serialization=zipped)
    with pytest.raises(BadInputError, match="--trust-pickle"):
        load(tmp_path / "a.pth")
    assert_loads_as(net, tmp_path / "a.pth", trust_pickle=True)


@pytest.mark.parametrize("device", ["cuda:3", "mps"])
def test_other_devices(net, tmp_path, monkeypatch, device):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: device)
    torch.save(net.state_dict(), tmp_path / "a.pt")
    assert device.encode() in (tmp_path / "a.pt").read_bytes()
    assert_loads_as(net, tmp_path / "a.pt")


def test_safetensors_under_any_name(net, tmp_path):
    safetensors.torch.save_file(net.state_dict(), tmp_path / "weights.bin")
    assert_loads_as(net, tmp_path / "weights.bin")


def test_both_originals_are_recognised(tmp_path):
    torch.save(ConvNetNoGroup7().state_dict(), tmp_path / "a.pth")
    assert load(tmp_path / "a.pth").arch == "ConvNetNoGroup7"


def test_our_own_format(net, tmp_path):
    save_checkpoint(tmp_path / "a.pth", net, "ConvNetNoMem")
    assert_loads_as(net, tmp_path / "a.pth")
    for change in ({"version": 2}, {"arch": "os:getcwd"}):
        torch.save(torch.load(tmp_path / "a.pth") | change, tmp_path / "b.pth")
        with pytest.raises(BadInputError, match="Upgrade qship"):
            load(tmp_path / "b.pth")


def test_version_1_sample_still_opens():
    expected = np.loadtxt(SAMPLES / "checkpoint-v1-q.txt")
    np.testing.assert_allclose(
        load(SAMPLES / "checkpoint-v1.pth").run([np.zeros((1, 6, 7), "f")])[0][0], expected, atol=1e-6
    )


@pytest.mark.parametrize("kind", ["module", "torchscript", "pt2"])
def test_files_with_code_need_trust(net, tmp_path, kind):
    path, example = tmp_path / "a.pt2", torch.tensor(BOARDS[:1])
    if kind == "module":
        torch.save(net, path)
    elif kind == "torchscript":
        torch.jit.trace(net, example).save(str(path))
    else:
        torch.export.save(torch.export.export(net, (example,)), path)
    with pytest.raises(BadInputError, match="--trust-pickle"):
        load(path)
    assert_loads_as(net, path, trust_pickle=True)


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_runs_without_trust(net, tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(
        {"net": net.state_dict(), "x": MakesAFolder()},
        tmp_path / "a.pth",
        _use_new_zipfile_serialization=zipped,
    )
    with pytest.raises(BadInputError, match="--trust-pickle"):
        load(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("nested", [True, False])
def test_two_sets_need_a_key(net, tmp_path, nested):
    sets = {"policy": net.state_dict(), "target": ConvNetNoMem().state_dict()}
    flat = prefixed("policy.", sets["policy"]) | prefixed("target.", sets["target"])
    torch.save(sets if nested else {"state_dict": flat}, tmp_path / "a.pth")
    with pytest.raises(BadInputError, match=r"(?s)2 sets.*policy.*target.*--key"):
        load(tmp_path / "a.pth")
    assert_loads_as(net, tmp_path / "a.pth", key="policy")
    with pytest.raises(BadInputError, match="no weights under the key 'actor'"):
        load(tmp_path / "a.pth", key="actor")


def saved(content, **options):
    torch.save(content, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def archive(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, content)
    return buffer.getvalue()


def nested(depth, content):
    return content if depth == 0 else {"a": nested(depth - 1, content)}


BAD_FILES = {
    "is empty": lambda state: b"",
    "Git LFS": lambda state: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
    "web page": lambda state: b"\n\n<!DOCTYPE html><title>Not found</title>",
    "cut short": lambda state: saved(state)[:100_000],
    "cut short or damaged": lambda state: saved(state, _use_new_zipfile_serialization=False)[:100_000],
    "not a PyTorch": lambda state: b"\x89PNG\r\n" + bytes(99),
    "not a PyTorch checkpoint": lambda state: archive("notes.txt", "hello"),
    "is not a PyTorch": lambda state: pickle.dumps({"a": 1}, 2),
    "holds no weights": lambda state: saved({"epoch": 1}),
    "unknown architecture": lambda state: saved(torch.nn.Linear(2, 2).state_dict()),
    "NaN or infinite weights in l2.bias": lambda state: saved(
        state | {"l2.bias": state["l2.bias"] * torch.nan}
    ),
    "nested over the limit": lambda state: saved(nested(40, state)),
    "beside its tensors": lambda state: archive("a/data.pkl", bytes(60_000_000)),
    "unpacks to over the limit": lambda state: saved({"l.weight": torch.zeros(1).expand(10**6, 10**6)}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_explained(net, tmp_path, message):
    (tmp_path / "bad.pth").write_bytes(BAD_FILES[message](dict(net.state_dict())))
    with pytest.raises(BadInputError, match=message) as caught:
        load(tmp_path / "bad.pth")
    assert "bad.pth" in caught.value.cause
    assert caught.value.remedy


def test_misfits_are_listed(net, tmp_path):
    state = dict(net.state_dict(), extra=torch.ones(1)) | {"l3.bias": torch.ones(2)}
    del state["l1.bias"]
    torch.save(state, tmp_path / "a.pth")
    with pytest.raises(BadInputError) as caught:
        load(tmp_path / "a.pth", arch="ConvNetNoMem")
    assert caught.value.cause.splitlines()[1:] == [
        "  missing from the file: l1.bias",
        "  l3.bias is (2) in the file and (60) in the class",
        "  not in the class: extra",
    ]


@pytest.mark.parametrize(
    ("name", "stem"), [("a.pth.tar", "a"), ("v1.2.PT", "v1.2"), ("net", "net"), ("loss=0.12", "loss=0.12")]
)
def test_default_output_name(name, stem):
    assert path_beside(Path("runs", name), ".tflite") == Path("runs", f"{stem}.tflite")


def test_random_positions_are_legal_and_cover_the_game():
    from model.board import has_four

    positions = random_positions(420, np.random.default_rng(3))
    boards = positions.boards()
    assert set(np.abs(boards).sum(axis=(1, 2))) == set(range(42))
    assert set(boards.sum(axis=(1, 2))) == {0, -1}
    assert (np.diff(np.abs(boards), axis=1) <= 0).all()
    assert not (has_four(positions.mover) | has_four(positions.opponent)).any()
