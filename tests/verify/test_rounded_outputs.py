"""A rounded file keeps what varies and what stands out in each slice of its outputs, or is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from qship import CheckFailedError
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from tests import detector
from tests.export.networks import Net


def answers(path, x):
    return LoadedFile(ModelFile.read(path)).run([x.numpy()])[0]


@pytest.fixture
def judged(ship, check):
    """The result for a rounded file that ends in `theirs`, against a model that ends in `ours`."""

    def result(layer, ours, theirs, samples, **options):
        inputs = {"x": samples}
        wrong = Net(lambda x, f: theirs(f(x)), layer)
        path = ship(wrong, precision="int8-weights", inputs=inputs, verify=False).path
        right = Net(lambda x, f: ours(f(x)), layer)
        return check(right, path, runtimes=["litert"], inputs=inputs, **options).results[0]

    return result


def test_a_usable_detector_passes_and_a_ruined_one_is_refused_with_its_scores_named(ship):
    network, inputs, fresh = detector.trained(), {"x": detector.pictures(256, 1)}, detector.pictures(200, 2)
    want = network(fresh).detach().numpy()
    usable = ship(network, precision="int8", inputs=inputs, strict=True)
    assert detector.share_kept(want, answers(usable.path, fresh)) > 0.95
    assert "peaks over 0.5 kept" in usable.summary
    ruined = ship(network, precision="int8-full", inputs=inputs, verify=False).path
    assert detector.share_kept(want, answers(ruined, fresh)) < 0.1
    with pytest.raises(CheckFailedError, match=r"the scores in output\[:, 4:7, :\]") as refusal:
        ship(network, precision="int8-full", inputs=inputs)
    assert "--atol" not in str(refusal.value)
    with pytest.raises(CheckFailedError, match=r"scores over 0\.5"):
        ship(network, precision="int8-full", inputs=inputs, atol=91)


@pytest.mark.parametrize(
    ("arrange", "name"),
    [
        (lambda y: y, "output[:, :, 2]"),
        (lambda y: y.transpose(1, 2), "output[:, 2, :]"),
        (lambda y: y.reshape(-1, 5, 6, 3).permute(0, 2, 3, 1), "output[:, :, 2, :]"),
        (lambda y: y.flatten(1), "output[:, 2] (and 29 more like it)"),
    ],
)
def test_a_lost_slice_is_named_on_any_axis(judged, arrange, name):
    def step(last):
        return lambda y: arrange(y * torch.tensor([100, 100, last]) + torch.tensor([160, 160, 0.5]))

    result = judged(nn.Linear(8, 3), step(0.1), step(0.0), torch.randn(100, 30, 8))
    assert result.reason.startswith(f"rounding loses {name}:")


def test_offsets_on_a_template_are_kept_or_refused(ship):
    template, inputs = 60 * torch.randn(50, 3), {"x": torch.randn(400, 8)}
    network = Net(lambda x, f: template + 0.2 * f(x).reshape(-1, 50, 3), nn.Linear(8, 150))
    with pytest.raises(CheckFailedError, match="rounding loses output"):
        ship(network, precision="int8-full", inputs=inputs)
    x = torch.randn(100, 8)
    kept = answers(ship(network, precision="int8", inputs=inputs, strict=True).path, x)
    assert np.abs(kept - network(x).detach().numpy()).mean() < 0.005


def test_peaks_are_judged_apart_from_their_background(judged):
    layer, samples = nn.Linear(4, 1), torch.randn(200, 500, 4)
    edge = float(layer(samples).detach().quantile(0.9995))
    result = judged(layer, lambda y: y + 5 * (y > edge), lambda y: y, samples)
    assert "where the peaks stand out" in result.reason


def test_a_background_is_judged_apart_from_its_outliers(judged):
    samples = torch.randn(2000, 4)
    samples[::200] *= 1000
    result = judged(nn.Linear(4, 1), lambda y: y, lambda y: (y / 4).round() * 4, samples)
    assert "where the values vary" in result.reason


@pytest.mark.parametrize(
    "decide",
    [
        lambda y: y[..., 1] > y[..., 0],
        lambda y: y.argmax(-1),
        lambda y: y.softmax(-1),
        lambda y: (y[..., 1] > y[..., 0]).float(),
    ],
)
def test_a_rare_class_counts(judged, decide):
    layer, samples = nn.Linear(4, 2), torch.randn(100, 200, 4)
    leads = layer(samples).detach().diff()
    rare, rarer = (torch.tensor([leads.quantile(share), 0]) for share in (0.985, 0.998))
    assert (
        "rounding loses"
        in judged(layer, lambda y: decide(y + rare), lambda y: decide(y + rarer), samples).reason
    )
    result = judged(layer, lambda y: decide(y + rare), lambda y: decide(y + rare), samples)
    assert (result.status, "overlap" in result.outputs[0].kept) == ("pass", True)


def test_a_class_that_never_fires_cannot_matter_but_a_small_quantity_does(judged):
    def beside_scores(last):
        return lambda y: torch.cat([(4 * y[:, :2]).sigmoid(), last(y[:, 2:])], 1)

    layer, samples, erased = nn.Linear(8, 3), torch.randn(400, 8), beside_scores(lambda y: y * 0)
    assert judged(layer, beside_scores(lambda y: (y - 9).sigmoid()), erased, samples).status == "pass"
    assert "output[:, 2]" in judged(layer, beside_scores(lambda y: (y - 9).exp()), erased, samples).reason


def test_one_stray_among_millions_is_excused(judged):
    layer, samples = nn.Linear(2, 4), torch.randn(100, 5000, 2)
    samples[7, 7] = 8
    is_stray = float(layer(samples).detach().abs().amax(-1).flatten().topk(2).values.mean())
    result = judged(layer, lambda y: y, lambda y: y * (y.abs() < is_stray), samples)
    assert (result.status, result.max_error > 2) == ("pass", True)


def test_the_quiet_corner_of_a_heat_map_is_no_slice_of_its_own(ship):
    blur, pictures = nn.Conv2d(1, 2, 3, padding=1, bias=False), 0.002 * torch.randn(200, 1, 24, 24)
    blur.weight.data.abs_()
    pictures[torch.arange(200), 0, torch.randint(8, 16, (200,)), torch.randint(8, 16, (200,))] = 1
    assert (
        "peaks off by" in ship(Net(blur), precision="int8-full", inputs={"x": pictures}, strict=True).summary
    )


@pytest.mark.parametrize("last", [F.normalize, lambda y: y, lambda y: (4 * y).relu()])
def test_an_embedding_is_judged_by_its_cosine(ship, last):
    network = Net(lambda x, f: last(f(x)), nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 384)))
    exported = ship(network, precision="int8", inputs={"x": torch.randn(600, 16)}, strict=True)
    assert ("cosine 0.99" in exported.summary, exported.agreement) == (True, None)


def test_a_classifier_must_keep_its_top_class(judged):
    common = nn.Linear(8, 5)
    result = judged(
        common, lambda y: y[:, :1] + y[:, 1:] / 100, lambda y: y[:, :1] - y[:, 1:] / 100, torch.randn(300, 8)
    )
    assert (result.status, "top class" in result.reason, result.decisions.same) == ("fail", True, 0)


def test_no_remedy_lets_an_erased_slice_through(ship, check):
    layer, options = nn.Linear(8, 2), {"input_shapes": [(1, 8)], "runtimes": ["litert"]}
    model = Net(lambda x, f: f(x) * torch.tensor([100, 1e-3]), layer)
    erased = ship(Net(lambda x, f: f(x) * torch.tensor([100, 0]), layer), input_shapes=[(1, 8)]).path
    [result] = check(model, erased, **options).results
    assert (result.status, "output[0, 1]" in result.reason, "--atol" in result.reason) == (
        "fail",
        True,
        False,
    )
    close = ship(Net(lambda x, f: f(x) * 1.002, layer), input_shapes=[(1, 8)]).path
    offered = check(layer, close, **options).results[0].reason.split("--atol ")[1].split()[0]
    assert check(layer, close, atol=float(offered), **options).passed


def test_an_int16_alarm_fires_on_micro_too(ship, check, micro):
    network, x = Net(lambda x, f: f(x) > 0.5, nn.Linear(8, 3)), torch.randn(600, 8)
    path = ship(network, precision="int16x8", inputs={"x": x[:300]}).path
    assert check(network, path, runtimes=["litert", *micro], inputs={"x": x[300:]}, strict=True).passed


def test_a_column_that_no_sample_moves_has_no_known_range(ship):
    network = Net(lambda x, f: (f(x) - torch.tensor([0, 9])).relu(), nn.Linear(8, 2))
    with pytest.raises(CheckFailedError, match=r"output\[:, 1\] hardly ever moves"):
        ship(network, precision="int8", inputs={"x": torch.randn(200, 8)})


def test_an_outlier_does_not_hide_the_usual_peaks(judged):
    samples = torch.randn(300, 12, 4)
    samples[::100] *= 300
    result = judged(
        nn.Linear(4, 1), lambda y: (y - 1).relu(), lambda y: ((y - 1).relu() / 3).round() * 3, samples
    )
    assert result.reason.startswith("rounding loses output")


@pytest.mark.parametrize("rare", [lambda y: (9 * y - 15).sigmoid(), lambda y: 9 * (y - 1.5).relu()])
def test_small_channels_beside_rare_peaks_are_not_taken_for_quiet_positions(judged, rare):
    def step(size):
        return lambda y: torch.cat([size * y[:, :4], rare(y[:, 4:])], 1)

    layer, pictures = nn.Conv2d(1, 8, 3, bias=False), torch.randn(100, 1, 12, 12)
    layer.weight.data[4:] = 0.1
    pictures[::2, :, 4:7, 4:7] += 3
    assert "output[:, 0:4, :, :]" in judged(layer, step(1e-3), step(0), pictures).reason
