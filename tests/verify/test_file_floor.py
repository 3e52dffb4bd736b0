"""An exported MODEL has an error of its own in float32, for which no file is blamed."""

import numpy as np
import onnx

from tests.tiny_tflite import TinyTflite


def cancelling(path, gain=1.0):
    """Its first layer adds a large offset, which the second takes away again."""
    file, rng = TinyTflite(), np.random.default_rng(0)
    first, second = rng.normal(size=(256, 8)), rng.normal(size=(4, 256)) / 16
    x = last = file.tensor("x", (1, 8))
    for weights, bias in ((first, np.full(256, 3e3)), (gain * second, -3e3 * gain * second.sum(axis=1))):
        operands = [last, file.constant(np.float32(weights)), file.constant(np.float32(bias))]
        last = file.op("FULLY_CONNECTED", operands, file.tensor("y", (1, len(bias))), "FullyConnectedOptions")
    path.write_bytes(file.finish([x], [last])[0])
    return path


def test_a_tflite_model_has_a_float32_floor_too(check, tmp_path):
    model, options = cancelling(tmp_path / "model.tflite"), {"runtimes": ["litert"], "boards": 32}
    assert check(model, cancelling(tmp_path / "same.tflite"), **options).passed
    assert not check(model, cancelling(tmp_path / "other.tflite", 1.05), **options).passed


def blank_reader(path, softmax):
    """One class of thousands leads by far, as the blank does in a text recogniser."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        net (float[1,4] x) => (float[1,8000] y) {{ logits = Gemm(x, w, b) {softmax} }}""")
    weights, bias = np.random.default_rng(0).normal(0, 0.1, (4, 8000)), 17 * (np.arange(8000) == 0)
    arrays = {"w": weights, "b": bias}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), k) for k, x in arrays.items())
    onnx.save(model, path)
    return path


def test_a_long_softmax_may_be_more_exact_than_the_model(check, tmp_path):
    model = blank_reader(tmp_path / "model.onnx", "y = Softmax(logits)")
    exact = "wide = Cast<to=11>(logits) shares = Softmax(wide) y = Cast<to=1>(shares)"
    wrong = "gain = Constant<value_float=0.95>() hot = Mul(logits, gain) y = Softmax(hot)"
    options = {"input_ranges": [(-1, 1)], "boards": 32}
    assert check(model, blank_reader(tmp_path / "exact.onnx", exact), **options).passed
    assert not check(model, blank_reader(tmp_path / "wrong.onnx", wrong), **options).passed
