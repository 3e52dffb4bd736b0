import numpy as np
import pytest
from onnx import TensorProto, helper

from qship.formats.signature import Signature, TensorSpec
from qship.runtimes import pages as runtimes
from qship.runtimes.browser import chromium, npm
from qship.runtimes.pages import LiteRtJs, OnnxRuntimeWeb, TfjsTflite
from tests.browser_support import browser_for_tests, skip_where_allowed
from tests.tiny_tflite import TinyTflite, linear_player, packs_booleans

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(7, 42)).astype(np.float32)
BOARDS = RNG.integers(-1, 2, (3000, 1, 6, 7)).astype(np.float32)
Q = BOARDS.reshape(-1, 1, 42) @ WEIGHTS.T
on_both_tflite_runtimes = pytest.mark.parametrize("runtime", [LiteRtJs, TfjsTflite])


@pytest.fixture(scope="module", autouse=True)
def browser():
    yield from browser_for_tests(npm.LITERT_JS, npm.TFJS_TFLITE, npm.ONNXRUNTIME_WEB)


@on_both_tflite_runtimes
def test_thousands_of_calls_in_several_messages_and_no_resizing(runtime, monkeypatch):
    monkeypatch.setattr(runtimes, "BYTES_PER_MESSAGE", 200_000)
    runner = runtime(*linear_player(WEIGHTS, batch=None))
    (q,), seconds = runner.run([BOARDS])
    np.testing.assert_allclose(q, Q, atol=1e-5)
    assert seconds > 0
    assert runner.version.startswith(runtime.package.version)
    with pytest.raises(RuntimeError, match=r"cannot resize board from \(1,6,7\) to \(4,6,7\)"):
        runner.run([BOARDS[:8].reshape(2, 4, 6, 7)])
    runner.close()


@on_both_tflite_runtimes
def test_tensors_keep_the_graphs_order_whatever_the_signature_says(runtime):
    file = TinyTflite()
    a, b, n = file.tensor("a", (2, 3)), file.tensor("b", (2, 3)), file.tensor("n", (), "int32")
    difference = file.op("SUB", [a, b], file.tensor("out", (2, 3)), "SubOptions")
    product = file.op("MUL", [a, b], file.tensor("out", (2, 3)), "MulOptions")
    twice = file.op("ADD", [n, n], file.tensor("twice", (), "int32"), "AddOptions")
    file.signature("serve", {"x": b, "y": n, "z": a}, {"p": product, "q": twice, "r": difference})
    runner = runtime(*file.finish([a, b, n], [difference, product, twice]))
    x, y = RNG.normal(size=(2, 5, 2, 3)).astype(np.float32)
    outputs, _ = runner.run([x, y, np.arange(5, dtype=np.int32)])
    for got, expected in zip(outputs, [x - y, x * y, 2 * np.arange(5, dtype=np.int32)], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    runner.close()


def test_booleans_run_where_they_can_and_are_explained_elsewhere():
    file = TinyTflite()
    mask = file.tensor("mask", (1, 3), "bool")
    made = file.finish([mask], [file.op("LOGICAL_NOT", [mask], file.tensor("other", (1, 3), "bool"))])
    masks = RNG.random((4, 1, 3)) < 0.5
    runner = TfjsTflite(*made)
    np.testing.assert_array_equal(runner.run([masks])[0][0], ~masks, strict=True)
    runner.close()
    with pytest.raises(RuntimeError, match=r"cannot pass bool in or out \(mask\)"):
        LiteRtJs(*made)


@on_both_tflite_runtimes
def test_a_model_that_cannot_be_prepared_is_an_error_not_garbage(runtime):
    with pytest.raises(RuntimeError, match="'BOOL' is not supported by pack"):
        runtime(*packs_booleans()).run([BOARDS[:1]])


def test_onnx_with_mixed_types_and_an_open_batch():
    specs = {"x": "float32", "n": "int64", "positive": "bool", "doubled": "int64", "half": "float16"}
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["N", 3])
        for name, dtype in specs.items()
    ]
    nodes = [
        helper.make_node("Neg", ["x"], ["minus"]),
        helper.make_node("Greater", ["x", "minus"], ["positive"]),
        helper.make_node("Add", ["n", "n"], ["doubled"]),
        helper.make_node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
    ]
    graph = helper.make_graph(nodes, "mixed", infos[:2], infos[2:])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    tensors = tuple(TensorSpec(name, (None, 3), dtype) for name, dtype in specs.items())
    signature = Signature(tensors[:2], tensors[2:])
    runner = OnnxRuntimeWeb(model.SerializeToString(), signature)
    for batch in (1, 4):
        x, n = RNG.normal(size=(5, batch, 3)).astype(np.float32), RNG.integers(0, 2**60, (5, batch, 3))
        for got, expected in zip(runner.run([x, n])[0], [x > 0, 2 * n, x.astype(np.float16)], strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
    runner.close()


@pytest.mark.parametrize("engine", ["firefox", "webkit"])
def test_the_other_engines_run_a_file_and_report_faults(engine):
    with skip_where_allowed(engine):
        runner = LiteRtJs(*linear_player(WEIGHTS), browser=engine)
    np.testing.assert_allclose(runner.run([BOARDS])[0][0], Q, atol=1e-5)
    assert engine in runner.version.lower()
    with pytest.raises(RuntimeError, match="cannot resize board"):
        runner.run([BOARDS[:8].reshape(2, 4, 6, 7)])
    runner.close()


def test_runners_share_a_browser_and_a_crash_ends_only_its_own(browser):
    doomed, other = TfjsTflite(*linear_player(WEIGHTS)), TfjsTflite(*linear_player(-WEIGHTS))
    with doomed.tab.window.page.expect_event("crash"), pytest.raises(Exception, match=r"ERR_ABORTED|crash"):
        doomed.tab.window.page.goto("chrome://crash")
    with pytest.raises(RuntimeError, match="page crashed"):
        doomed.run([BOARDS[:1]])
    doomed.close()
    np.testing.assert_allclose(other.run([BOARDS[:3]])[0][0], -Q[:3], atol=1e-5)
    assert other.tab.window.page.context.browser is browser is chromium.shared_browser()
    other.close()
