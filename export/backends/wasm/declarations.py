"""A model's TypeScript declarations: the loader's own, with exact types in place of the general ones."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from export.backends.wasm import LOADER_TYPES

# The array that the loader gives for each dtype, and the others that it takes.
_ARRAYS = {
    "float32": ("Float32Array", "readonly number[]"),
    "int8": ("Int8Array", "readonly number[]"),
    "uint8": ("Uint8Array", "Uint8ClampedArray", "readonly number[]"),
    "bool": ("Uint8Array", "readonly (boolean | number)[]"),
    "int16": ("Int16Array", "readonly number[]"),
    "int32": ("Int32Array", "readonly number[]"),
    "int64": ("BigInt64Array", "readonly (bigint | number)[]"),
}
_Entry = Mapping[str, Any]


def declarations(manifest: Mapping[str, Any]) -> str:
    inputs, outputs, dims = manifest["inputs"], manifest["outputs"], manifest.get("dims", [])
    carried = {inputs[state["input"]]["name"] for state in manifest.get("states", ())}
    exact = {
        "Inputs": _object(_field(x, " | ".join(_ARRAYS[x["dtype"]]), x["name"] in carried) for x in inputs),
        "Outputs": _object(_field(x, _ARRAYS[x["dtype"]][0]) for x in outputs),
        "OutputShapes": _object(_field(x, "number[]") for x in outputs),
        "Sizes": _object(map(_size, dims)) if dims else "Record<string, never>",
        "Shape": "(number | string | null)[]" if dims else "number[]",
        "InputPorts": _tuple(map(_port, inputs)),
        "OutputPorts": _tuple(map(_port, outputs)),
        "ImageNames": json.dumps([x["name"] for x in inputs if "image" in x]),
    }
    return re.sub(
        rf"(?m)^export type ({'|'.join(exact)}) = .*",
        lambda found: f"export type {found[1]} = {exact[found[1]]};",
        LOADER_TYPES.read_text("ascii"),
    )


def _object(fields: Iterable[str]) -> str:
    return "{\n" + "".join(fields) + "}"


def _tuple(items: Iterable[str]) -> str:
    return "[\n" + "".join(f"  {item},\n" for item in items) + "]"


def _field(port: _Entry, kind: str, is_optional: bool = False) -> str:
    shape = json.dumps(port["shape"]).replace("*", "\\u002a")  # A name must not end the comment.
    mark = "?" if is_optional else ""
    return f"  /** {port['dtype']}, {shape} */\n  {json.dumps(port['name'])}{mark}: {kind};\n"


def _size(dimension: _Entry) -> str:
    bounds = f"{dimension['min']} to {dimension['max']}"
    return f"  /** {bounds} */\n  {json.dumps(dimension['name'])}?: number;\n"


def _port(port: _Entry) -> str:
    """What this port has, such as labels or a scale, is not optional."""
    known = "; ".join(f"{key}: {json.dumps(port[key])}" for key in ("name", "dtype"))
    return f"PortWith<{' | '.join(map(json.dumps, port))}> & {{ {known} }}"
