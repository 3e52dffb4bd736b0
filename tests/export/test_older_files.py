"""ONNX files of old opsets, and MediaPipe's files, which have ops that no converter writes today."""

import struct

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from export.lowering.from_tflite import read_graph
from qship import to_c, to_onnx, to_tflite, to_wasm
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.runtimes.portability import refusals
from tests.lowering.direct import check, onnx_model, run_on
from tests.lowering.test_vision_ops import normal, on_onnxruntime
from tests.tiny_tflite import TinyTflite
from verify.probabilities import last_probabilities

SCALES = np.float32([1, 1, 2, 3])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 3.0], mode="linear">(x)'),
        (9, "y = Upsample(x, scales)"),
        (9, 'y = Upsample<mode="linear">(x, scales)'),
        (10, 'y = Resize<mode="linear">(x, scales)'),
        (9, "a = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=0.5>(x) y = Clip<min=-0.5, max=1.0>(a)"),
        (9, "a = Slice<starts=[1], ends=[4], axes=[3]>(x) y = Softmax(a)"),
        (9, "y, places = TopK<k=2>(x)"),
    ],
)
def test_old_opsets_keep_their_meaning(opset, body):
    x = normal(1, 2, 4, 5)
    model = onnx_model(body, x, opset=opset, scales=SCALES)
    check(model, [x], on_onnxruntime(model, [x]), ["litert"], atol=1e-6)


@pytest.mark.parametrize(("opset", "export"), [(6, to_onnx), (9, to_tflite)])
def test_old_opsets_pass_the_gate(tmp_path, opset, export):
    x, w = normal(1, 2, 4, 5), normal(3, 2, 1, 1)
    model = onnx_model(
        "a = Conv(x, w) y = Clip<min=0.0, max=1.0>(a)", x, opset=opset, result="float[1,3,4,5]", w=w
    )
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, w.shape))
    model.ir_version = 3
    onnx.save(model, tmp_path / "old.onnx")
    output = tmp_path / f"new.{export.__name__.removeprefix('to_')}"
    export(tmp_path / "old.onnx", output)
    file = ModelFile.read(output)
    runner = RUNTIMES["litert" if file.tflite else "onnxruntime"].load(file.content, file.signature)
    expected = np.einsum("oc,nchw->nohw", w[..., 0, 0], x).clip(0, 1)
    np.testing.assert_allclose(runner.run([x[None]])[0][0][0], expected, atol=1e-6)


def sparse_constant(file, weights, block):
    """The last axis is compressed, in blocks of rows by columns."""
    rows, columns = len(weights) // block[0], weights.shape[3] // block[1]
    tiles = weights.reshape(rows, block[0], columns, block[1]).transpose(0, 2, 1, 3)
    kept = tiles.any(axis=(2, 3))
    index = file.constant(tiles[kept].ravel())
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (rows, 1, 1, columns, *block)]
    levels[3] = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Uint16Vector,
        arraySegments=schema.Uint16VectorT(np.uint16([0, *kept.sum(1).cumsum()])),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(kept.nonzero()[1].astype(np.uint8)),
    )
    count = 4 if block == (1, 1) else 6
    tensor = file.graph.tensors[index]
    tensor.shape = list(weights.shape)
    tensor.sparsity = schema.SparsityParametersT(
        list(range(count)), [0, 3][: count - 4] or None, levels[:count]
    )
    return file.op("DENSIFY", [index], file.tensor("dense", weights.shape))


def like_mediapipes(block=(1, 1), kernel=2, padding=1):
    file, weights = TinyTflite(), normal(6, 1, 1, 4)
    weights[:2], weights[2:, ..., :2], weights[5, ..., 3] = 0, 0, 0
    x = file.tensor("x", (1, 3, 5, 4))
    operands = [x, sparse_constant(file, weights, block), file.constant(normal(6))]
    mixed = file.op(
        "CONV_2D", operands, file.tensor("mixed", (1, 3, 5, 6)), "Conv2DOptions", strideH=1, strideW=1
    )
    extra = kernel - 2 if padding == 2 else 0
    operands = [mixed, file.constant(normal(2, kernel, kernel, 6)), file.constant(normal(2))]
    y = file.op("CUSTOM", operands, file.tensor("y", (1, 6 + extra, 10 + extra, 2)))
    file.model.operatorCodes[-1].customCode = "Convolution2DTransposeBias"
    file.graph.operators[-1].customOptions = list(struct.pack("<3i", padding, 2, 2))
    return file.finish([x], [y])[0]


@pytest.mark.parametrize(
    "options", [{"block": (2, 2), "kernel": 4}, {"kernel": 3, "padding": 2}, {"kernel": 3}]
)
def test_mediapipes_ops_compile(options):
    file, x = ModelFile.of_tflite(like_mediapipes(**options), None), normal(1, 3, 5, 4)
    expected = RUNTIMES["litert"].load(file.content, file.signature).run([x[None]])[0][0][0]
    np.testing.assert_allclose(run_on("c", read_graph(file), [x])[0], expected, atol=1e-5)
    assert {"litert", "litert-reference"}.intersection(refusals(file)) == {"litert-reference"}


@pytest.mark.parametrize(("export", "options"), [(to_c, {"standalone": True}), (to_wasm, {})])
def test_mediapipes_ops_pass_the_gate(tmp_path, export, options):
    (tmp_path / "selfie.tflite").write_bytes(like_mediapipes())
    exported = export(tmp_path / "selfie.tflite", tmp_path / "out", **options)
    assert exported.max_error < 1e-4


@pytest.mark.parametrize(("last", "is_probability"), [("LOGISTIC", True), ("TANH", False)])
def test_a_sigmoid_that_ends_a_file_gives_probabilities(last, is_probability):
    file = TinyTflite()
    x = file.tensor("x", (1, 4))
    content = file.finish([x], [file.op(last, [x], file.tensor("y", (1, 4)))])[0]
    (mask,) = last_probabilities(ModelFile.of_tflite(content, None), [normal(1, 4)])
    assert mask.tolist() == [[is_probability] * 4]
