"""The parts of NAME.html that need no browser."""

from dataclasses import replace

import pytest

from export.backends.wasm.page.bundle import bundled_script
from export.backends.wasm.page.description import signature_table
from export.backends.wasm.page.trial import Trial, choose_trial
from qship.dimensions import Dimension
from qship.formats.contract import Contract, Normalisation, Port, StatePair
from qship.formats.signature import TensorSpec
from qship.runtimes.wasm import node
from tests.compiled.support import run_cleanly


def port(shape, dtype="float32", **fields):
    return Port(TensorSpec("x", shape, dtype), **fields)


@pytest.mark.parametrize(
    ("inputs", "has_state", "kind"),
    [
        ([port((1, 224, 224, 3), "uint8"), port((1, 2))], False, "picture"),
        ([port((1, 3, 6, 7))], False, "numbers"),
        ([port((1, 4, 84, 84))], False, None),
        ([port((1, 3, 64, 64)), port((1, 3, 64, 64))], False, None),
        ([port((1, 80, 3000))], False, None),
        ([port((1, 1, 64), sample_rate=8000)], False, "sound"),
        ([port((1, Dimension.of("n", "400..16000")))], False, "sound"),
        ([port((1, 1000), sample_rate=250)], False, "numbers"),
        ([port((1, 784))], False, "numbers"),
        ([port((1, 8)), port((1, 256))], True, "numbers"),
        ([port((1, Dimension.of("tokens", "1..8192")), "int32")], False, "numbers"),
    ],
)
def test_what_a_visitor_is_asked_for(inputs, has_state, kind):
    contract = Contract(tuple(inputs), (inputs[-1],), "fp32", states=(StatePair(1, 0),) if has_state else ())
    assert choose_trial(contract) == Trial(kind, "x" if kind in ("picture", "sound") else None)


def test_a_stream_keeps_each_class_and_ten_minutes_for_its_csv():
    script = """
        globalThis.document = { getElementById: () => ({ style: {}, replaceChildren() {} }) };
        addPlot = (_, { rows }) => console.log(rows.length);
        const net = {
          dims: [], states: [], outputs: [{ name: "scores" }, { name: "echo" }], reset() {},
          run: ({ x }) => ({ scores: [0, 1, 2, 3, 4, 5, 6], echo: x }),
          outputShapes: () => ({ scores: [1, 7], echo: [1, 20] }),
        };
        const framing = { rate: 20, length: 20, hop: 20 };
        const stream = new SoundStream(net, { name: "x", dtype: "float32" }, framing, {});
        stream.hear(new Float32Array(20 * 700).fill(0.5));
        stream.forgetOldCalls();
        stream.show(10);
        console.log(stream.csv());"""
    code = bundled_script("stream.js") + script
    lines = run_cleanly([node(), "--input-type=module"], input=code.encode()).decode().strip().splitlines()
    assert lines[:3] == ["10"] * 3
    assert (len(lines[4:]), lines[4]) == (600, "100.0000,0,1,2,3,4,5,6,0.5,0.5")


def test_raw_pixels_are_not_shown_with_the_range_of_normalised_ones():
    image = port((1, 3, 8, 8), normalisation=Normalisation(), checked=(0, 1))
    plain, raw = (signature_table(Contract((x,), (), "fp32")) for x in (image, replace(image, pixels=True)))
    assert ("from 0 to 1" in plain, "from 0 to 1" in raw) == (True, False)
