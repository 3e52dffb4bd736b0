"""NAME.image.js gives, bit for bit, what the gate makes of the same picture."""

import json

import numpy as np
import pytest
from PIL import Image

from export.backends.wasm.package import companions
from qship.dimensions import Dimension
from qship.formats.compiled import manifest_text
from qship.formats.contract import Contract, Normalisation, Port
from qship.formats.signature import TensorSpec
from qship.runtimes.wasm import node
from tests.compiled.support import run_cleanly
from verify.images import image_samples

IMAGENET = Normalisation.given((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
PLAIN = Normalisation()
H, W = Dimension.of("h", range(8, 65, 8)), Dimension.of("w", (10, 30, 90))


def port(shape, dtype="float32", normalisation=PLAIN, **more):
    return Port(TensorSpec("x", shape, dtype), normalisation=normalisation, **more)


PORTS = {
    "float": port((1, 3, 24, 20), normalisation=IMAGENET),
    "grey": port((1, 1, 28, 28)),
    "no channel axis": port((1, 9, 31)),
    "no channel axis in a batch": port((Dimension.of("n", range(1, 9)), 9, 31)),
    "with alpha": port((1, 4, 16, 24)),
    "made channels last": port((1, 24, 20, 3), normalisation=IMAGENET, channels_last=True),
    "channels last by itself": port((1, 24, 20, 3), normalisation=IMAGENET),
    "raw pixels": port((1, 24, 20, 3), "uint8", IMAGENET, channels_last=True, pixels=True),
    "bytes by itself": port((1, 3, 12, 12), "uint8", None),
    "int8": port((1, 3, 24, 20), "int8", IMAGENET, scale=0.0123, zero_point=-14),
    "uint8 with ties": port((1, 3, 8, 8), "uint8", Normalisation((128,), (1,)), scale=2.0, zero_point=127),
    "int16": port((1, 3, 24, 20), "int16", IMAGENET, scale=8.1e-5),
    "any size": port((1, 3, H, W)),
    "any width": port((1, 3, 16, W)),
    "any square": port((1, 3, H, H)),
}
# Each mode at a size that shrinks, grows, is wide, is tall or stays.
PICTURES = [
    (mode, size)
    for mode in ("RGB", "RGBA", "L")
    for size in ((211, 97), (7, 5), (43, 150), (20, 24), (24, 16), (1, 1), (20, 30))
]
SCRIPT = """
import { readFileSync } from "node:fs";
import { imageInputs } from "./net.image.js";
const results = [];
for (const { net, image, options } of JSON.parse(readFileSync(0))) {
  const data = Uint8Array.from(image.data);
  // Pictures of an odd width come as sharp gives them.
  const given = image.width % 2 ? { data, info: image } : { ...image, data };
  results.push(await imageInputs(net, given, options).then(
    ({ inputs: { x }, ...rest }) => ({ ...rest, values: [...x], type: x.constructor.name }), String));
}
console.log(JSON.stringify(results));
"""


def network_of(port):
    """What the loader shows of a model with that input."""
    contract = Contract((port,), (), "fp32")
    dims = [
        {"name": x.name, "min": x.smallest, "max": x.largest}
        | ({"step": x.sizes.step} if isinstance(x.sizes, range) else {"sizes": x.sizes})
        for x in contract.stored.dims.values()
    ]
    return json.loads(manifest_text(contract, dims=dims))


@pytest.fixture
def helper(tmp_path):
    for name, text in companions("net", network_of(PORTS["float"]), "").items():
        (tmp_path / name).write_text(text)
    (tmp_path / "package.json").write_text('{"type": "module"}')

    def results(*calls):
        given = [
            {
                "net": network_of(port),
                "image": {"data": pixels.ravel().tolist(), "width": pixels.shape[1], "height": len(pixels)},
                "options": options,
            }
            for port, pixels, options in calls
        ]
        command = [node(), "--input-type=module", "-e", SCRIPT]
        return json.loads(run_cleanly(command, input=json.dumps(given).encode(), cwd=tmp_path))

    return results


def test_it_equals_the_gate(helper, tmp_path):
    rng, cases = np.random.default_rng(0), []
    for number, (mode, size) in enumerate(PICTURES):
        (folder := tmp_path / str(number)).mkdir()
        picture = Image.frombytes(mode, size, rng.bytes(size[0] * size[1] * len(mode)))
        picture.save(folder / "a.png")
        for name, each in PORTS.items():
            [real] = image_samples(folder, each.real, each.normalisation or PLAIN)
            cases.append((f"{name}, {mode} {size}", each, np.asarray(picture), each.to_stored(real)))
    results = helper(*((each, pixels, {}) for _, each, pixels, _ in cases))
    for (name, each, _, wanted), got in zip(cases, results, strict=True):
        assert (each.stored.shape_at(got["sizes"]), got["type"]) == (
            wanted.shape,
            f"{wanted.dtype.name.title()}Array",
        ), name
        np.testing.assert_array_equal(got["values"], wanted.ravel(), name)


@pytest.mark.parametrize("fit", ["cover", "contain", "stretch"])
def test_the_region_maps_a_spot_back(helper, fit):
    pixels = np.zeros((60, 200), np.uint8)
    pixels[10:20, 110:120] = 255
    [got] = helper((port((1, 1, 80, 100)), pixels, {"fit": fit}))
    rows, columns = np.nonzero(np.reshape(got["values"], (80, 100)) > 0.5)
    x, y, width, height = (got["region"][key] for key in ("x", "y", "width", "height"))
    spot = x + (columns.mean() + 0.5) * width / 100, y + (rows.mean() + 0.5) * height / 80
    assert spot == pytest.approx((115, 15), abs=1)
    assert (width >= 200) == (fit != "cover")


def test_it_guesses_no_normalisation(helper):
    unknown, pixels = port((1, 3, 2, 2), normalisation=None), np.full((2, 2, 3), 30, np.uint8)
    refused, stated, uneven, odd, other = helper(
        (unknown, pixels, {}),
        (unknown, pixels, {"mean": [10], "std": [1, 2, 4]}),
        (unknown, pixels, {"mean": [1, 2], "std": [1]}),
        (PORTS["float"], pixels[..., :2], {}),
        (PORTS["float"], pixels, {"input": "y"}),
    )
    assert stated["values"] == [20] * 4 + [10] * 4 + [5] * 4
    assert ("--pixel-mean" in refused, "3 channels" in uneven) == (True, True)
    assert ("1, 3 or 4 bytes" in odd, 'No input "y"' in other) == (True, True)
