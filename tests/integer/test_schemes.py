"""Layers with different schemes in one file."""

import pytest
import torch
from torch import nn

from export.backends.tflite.backend import Tflite
from export.backends.tflite.writer import write_tflite
from qship import BadInputError, CheckFailedError
from qship.formats.model_file import ModelFile
from qship.settings.exporting import TfliteSettings
from qship.settings.precision import PRESETS
from tests.compiled.support import Case, assert_all_right
from tests.integer.direct import answers, left_by_vela, quantised_graph, relative_error, types
from tests.integer.networks import Net, pictures, resnet8, settled

FP32, FP16, WEIGHTS, INT8, INT16 = "fp32", "fp16", "int8-weights", "int8", "int16x8"
BY_TYPES = {(PRESETS[x].weights, PRESETS[x].activations): x for x in (FP32, FP16, WEIGHTS, INT8, INT16)}


def mixed(workers, network, samples, schemes, precision="int8", guessed=False):
    backend = Tflite(TfliteSettings(precision=precision))
    result = quantised_graph(workers, backend, network, [samples], guessed, schemes)
    return result.graph, ModelFile.of_tflite(write_tflite(result.graph, result.contract), None)


def schemes_in(file):
    """Gives the scheme of each tensor of weights, as the file stores and uses it."""
    unpacked = {op.outputs[0].name: op.inputs[0] for op in file.tflite.ops if op.name == "DEQUANTIZE"}
    layers = [op.inputs for op in file.tflite.ops if op.name in ("CONV_2D", "FULLY_CONNECTED")]
    found = {w.name: BY_TYPES[unpacked.get(w.name, w).dtype, x.dtype] for x, w, _ in layers}
    return list(found.values())


def test_each_layer_gets_its_scheme_and_the_file_is_right(workers):
    torch.manual_seed(0)
    samples, others = pictures(64, 3, 16, 16), pictures(16, 3, 16, 16)
    network = settled(resnet8(8), samples)
    schemes = [FP32, INT8, INT8, WEIGHTS, INT8, FP16, INT8, WEIGHTS, INT8, FP32]
    graph, file = mixed(workers, network, samples, schemes)
    assert schemes_in(file) == schemes
    narrow = relative_error(mixed(workers, network, samples, [])[1], network, others)
    for runtime in ("litert", "litert-reference"):
        assert relative_error(file, network, others, runtime=runtime) < min(narrow, 0.03)
    expected = answers(file, others, runtime="litert-reference")[0][:, None]
    assert_all_right("c", [Case("mixed", graph, [others[:, None].numpy()], [expected], 0.01)])


@pytest.mark.parametrize("guessed", [False, True])
def test_stored_weights_of_several_types(workers, guessed):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(80, 80), nn.Tanh(), nn.Linear(80, 80), nn.Tanh(), nn.Linear(80, 8))
    _, file = mixed(workers, network, torch.randn(64, 80), [FP16, WEIGHTS, FP32], "int8-weights", guessed)
    assert schemes_in(file) == [FP16, WEIGHTS, FP32]
    assert relative_error(file, network, torch.randn(16, 80)) < 0.01


def test_a_float_layer_reads_what_int8_would_round_away(workers):
    torch.manual_seed(0)
    first = nn.Linear(2, 32)
    first.weight.data[:, 1] = -first.weight.data[:, 0]
    network = nn.Sequential(first, nn.ReLU(), nn.Linear(32, 4, bias=False))
    samples, others = 1000 * torch.randn(2, 256, 1) + torch.randn(2, 256, 2)  # Only the difference counts.
    errors = [relative_error(mixed(workers, network, samples, s)[1], network, others) for s in ([], [FP32])]
    assert errors[0] > 0.2 and errors[1] < 0.03


def test_layers_that_share_weights_get_one_scheme(workers):
    torch.manual_seed(0)
    network = Net(lambda x, twice, last: last(twice(twice(x).tanh())), nn.Linear(32, 32), nn.Linear(32, 32))
    _, file = mixed(workers, network, torch.randn(64, 32), [WEIGHTS, WEIGHTS, INT8])
    assert schemes_in(file) == [WEIGHTS, INT8]
    assert relative_error(file, network, torch.randn(16, 32)) < 0.03


@pytest.mark.parametrize("precision", ["int8", "int8-full"])
def test_int16_layers_among_int8_ones(workers, runtimes, tmp_path, precision):
    torch.manual_seed(0)
    samples, others = pictures(64, 3, 16, 16), pictures(16, 3, 16, 16)
    network = settled(resnet8(8), samples)
    schemes = [INT16, INT16, INT8, INT8, INT16, INT8, INT8, INT8, INT16, INT16]
    graph, file = mixed(workers, network, samples, schemes, precision)
    assert schemes_in(file) == schemes
    narrow = relative_error(mixed(workers, network, samples, [], precision)[1], network, others)
    for runtime in runtimes:
        assert relative_error(file, network, others, runtime=runtime) < narrow
    if precision == "int8-full":
        assert "float32" not in types(file) and not left_by_vela(file, tmp_path)
    else:
        expected = answers(file, others, runtime="litert-reference")[0][:, None]
        assert_all_right("c", [Case("mixed", graph, [others[:, None].numpy()], [expected], 0.01)])


def test_a_float_layer_in_a_fully_integer_file_is_refused(workers):
    with pytest.raises(BadInputError, match="computes in floats"):
        mixed(workers, nn.Linear(4, 4), torch.randn(8, 4), [FP32], "int8-full")


def test_micro_is_offered_only_a_precision_that_it_has(ship):
    with pytest.raises(CheckFailedError, match="--precision int8 would fit"):
        ship(nn.Linear(64, 64), target="c", input_shapes=[(1, 64)], max_size=12_000)
