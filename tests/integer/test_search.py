"""--precision auto, --keep, and the remedies that have been tried."""

import re
import shlex
import tomllib
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from export.quantise.keeping import as_patterns
from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from tests.integer.direct import answers, relative_error, types
from tests.integer.networks import Net
from tests.integer.test_schemes import schemes_in


class Gauge(nn.Module):
    """Only the difference of two large readings counts, which an int8 input would round away."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(2, 64)
        self.stem.weight.data[:, 1] = -self.stem.weight.data[:, 0]
        self.body = nn.Sequential(nn.ReLU(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU())
        self.head = nn.Linear(64, 1)

    def forward(self, x):
        return self.head(self.body(self.stem(x)))


def readings(count, spread=1000):
    return spread * torch.randn(count, 1) + torch.randn(count, 2)


def off_by(path, network, samples):
    """The error as a share of what the output varies by."""
    want = network(samples).detach()
    return relative_error(ModelFile.read(path), network, samples) * want.square().mean().sqrt() / want.std()


def remedy_of(ship, network, **settings):
    """Gives the settings that the refusal offers."""
    with pytest.raises(CheckFailedError) as refusal:
        ship(network, **settings)
    words = shlex.split(re.search(r"This passes, at [\d,]+ bytes: (.*?)(,|$)", refusal.value.remedy, re.M)[1])
    keep = [value for flag, value in pairwise(words) if flag == "--keep"]
    return {"precision": words[1], "keep": keep, "split_outputs": "--split-outputs" in words}


def test_auto_keeps_wide_only_what_needs_it(ship):
    network, inputs = Gauge(), {"x": readings(512)}
    plain = ship(network, inputs=inputs).size
    found = ship(network, precision="auto", inputs=inputs, strict=True)
    assert found.size < 0.3 * plain
    assert off_by(found.path, network, readings(256)) < 0.2
    assert re.search(r"chosen +\w", found.summary)


def test_auto_spends_bytes_on_the_agreement_that_is_asked(ship):
    network = nn.Sequential(nn.Linear(32, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
    inputs, fresh = {"x": torch.randn(2048, 32)}, torch.randn(2000, 32)
    sizes = []
    for least in (0.8, 0.995):
        found = ship(network, precision="auto", inputs=inputs, min_agreement=least)
        (scores,) = answers(ModelFile.read(found.path), fresh)
        assert (scores.argmax(1) == network(fresh).argmax(1).numpy()).mean() >= least - 0.005
        sizes.append(found.size)
    assert sizes[0] < 0.8 * sizes[1]
    with pytest.raises(CheckFailedError, match=r"No file within --max-size [\d,]+ passes"):
        ship(network, precision="auto", inputs=inputs, min_agreement=0.995, max_size=sizes[0] + 500)
    with pytest.raises(CheckFailedError, match="At its narrowest"):
        ship(network, precision="auto", inputs=inputs, max_size=5000)


def test_without_samples_only_weights_are_rounded(ship):
    network = Gauge()
    found = ship(network, precision="auto", input_shapes=[(1, 2)])
    file = ModelFile.read(found.path)
    assert file.precision == "int8-weights" and found.size < 24_000
    assert off_by(found.path, network, readings(256)) < 0.05


def test_auto_serves_sizes_that_vary(ship):
    network = Net(lambda x, table, last: last(table(x)).mean(1), nn.Embedding(500, 64), nn.Linear(64, 64))
    texts = [torch.randint(500, (1, 4 + index % 16)) for index in range(120)]
    sizes = {"input_shapes": [(1, "t")], "input_types": ["int64"], "dims": {"t": range(1, 33)}}
    found = ship(network, precision="auto", inputs=texts, **sizes)
    assert found.size < 45_000
    assert all(off_by(found.path, network, torch.randint(500, (16, size))) < 0.15 for size in (2, 30))


def test_micro_gets_only_what_it_can_run(ship, micro, tmp_path):
    if not micro:
        pytest.skip("Micro has no build for this platform")
    network, folder = Gauge(), tmp_path / "firmware"
    with pytest.raises(BadInputError, match="real samples"):
        ship(network, folder, "c", precision="auto", input_shapes=[(1, 2)])
    with pytest.raises(BadInputError, match="lacks fp16"):
        ship(network, folder, "c", precision="int8", keep={"stem": "fp16"}, inputs={"x": readings(64)})
    found = ship(network, folder, "c", precision="auto", inputs={"x": readings(512)})
    assert found.size < 24_000 and "micro: largest error" in found.summary
    assert re.search(r"stem in (fp32|int16x8)", found.summary), found.summary


def test_onnx_gets_the_narrowest_named_precision_that_passes(ship, check):
    network, given = Gauge(), {"target": "onnx", "inputs": {"x": readings(512)}}
    found = ship(network, precision="auto", **given)
    assert found.size < 24_000 and check(network, found.path, inputs={"x": readings(256)}).passed
    remedy = remedy_of(ship, network, precision="int8", **given)
    assert ship(network, precision=remedy["precision"], **given).size < 24_000


def test_save_records_the_choice_and_build_repeats_it(run, ship, tmp_path):
    ship(Gauge(), tmp_path / "gauge.onnx", "onnx", input_shapes=[(1, 2)])
    np.savez(tmp_path / "real.npz", x=readings(256).numpy())
    command = "export wasm gauge.onnx --inputs real.npz --precision auto --keep head=fp16 --save"
    done = run("qship", *command.split())
    assert done.returncode == 0, done.stderr
    (saved,) = tomllib.loads((tmp_path / "qship.toml").read_text())["models"].values()
    assert saved["precision"] != "auto" and any(each.endswith("=fp16") for each in saved["keep"])
    module = tmp_path / "gauge_wasm" / "gauge.wasm"
    first = module.read_bytes()
    module.unlink()
    again = run("qship", "build")
    assert module.read_bytes() == first and "searched" in done.stdout and "searched" not in again.stdout


def test_keep_sets_modules_and_the_last_match_counts(ship):
    keep = ["*=fp16", "body=int8", "body.3=int8-weights", "st?m=fp32"]
    found = ship(Gauge(), precision="int8", keep=keep, inputs={"x": readings(256)})
    assert schemes_in(ModelFile.read(found.path)) == ["fp32", "int8", "int8-weights", "fp16"]


def test_a_kept_layer_may_be_the_narrowest(ship):
    found = ship(Gauge(), keep={"body.1": "int8-weights"}, input_shapes=[(1, 2)])
    file = ModelFile.read(found.path)
    assert file.precision == "int8-weights" and schemes_in(file) == ["fp32", "int8-weights", "fp32", "fp32"]


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ("bdy=fp16", r"(?s)matches no layer.*Did you mean body\?.*stem, body\.1, body\.3, head"),
        ("body.0=fp16", "matches no layer"),
        ("body", "is not a module and one of"),
        ("body=int7", "is not a module and one of"),
    ],
)
def test_a_bad_keep_is_refused(ship, keep, message):
    with pytest.raises(BadInputError, match=message):
        ship(Gauge(), precision="fp16", keep=[keep], input_shapes=[(1, 2)])


def test_patterns_are_few_and_exact():
    wanted = {"a": "fp16", "a.0": "int8", "b.0": "fp32", "b.1": "fp32", "b.10": "int8", "c[0]#2": "fp16"}
    assert as_patterns(wanted, "int8") == ["a=fp16", "a.0=int8", "b.0=fp32", "b.1=fp32", "c[[]0]#2=fp16"]
    assert as_patterns({"x.0": "fp16", "x.1": "fp16", "y": "int8", "z": "int8"}, "int8") == ["x=fp16"]


@pytest.mark.parametrize(
    ("precision", "io_type", "spread"), [("int8", None, 1000), ("int8-full", "int16", 60)]
)
def test_the_remedy_names_the_layers_to_keep_wide(ship, precision, io_type, spread):
    network, given = Gauge(), {"inputs": {"x": readings(512, spread)}, "io_type": io_type}
    remedy = remedy_of(ship, network, precision=precision, **given)
    assert remedy["precision"] == precision and any(each.startswith("stem=") for each in remedy["keep"]), (
        remedy
    )
    path = ship(network, **given, **remedy).path
    assert off_by(path, network, readings(256, spread) / 2) < 0.2
    assert precision == "int8" or "float32" not in types(ModelFile.read(path))
