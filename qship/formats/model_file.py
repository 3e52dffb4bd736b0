"""An exported file, read once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from qship import BadInputError
from qship.errors import first_line
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract, Port
from qship.formats.kinds import file_kind
from qship.signature import Signature

if TYPE_CHECKING:
    from onnx import ModelProto

    from qship.formats.tflite_file import TfliteGraph

Kind = Literal["onnx", "tflite", "c", "wasm"]


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    kind: Kind
    content: bytes
    contract: Contract
    onnx: "ModelProto | None" = None
    tflite: "TfliteGraph | None" = None

    @classmethod
    def read(cls, path: Path) -> Self:
        if main := Compiled.find(path):
            return cls._read_compiled(main)
        kind = file_kind(path)
        if kind == "checkpoint":
            raise BadInputError(f"{path} is neither an ONNX nor a TFLite file.", "Give an exported file.")
        try:
            return cls.parse(path.read_bytes(), kind, path)
        except Exception as error:
            name = "ONNX" if kind == "onnx" else "TFLite"
            raise BadInputError(
                f"{path} is cut short, damaged or no {name} file ({first_line(error, 160)}).",
                "Export or download it again, along with any weights file beside it.",
            ) from error

    @classmethod
    def _read_compiled(cls, main: Path) -> Self:
        try:
            model = Compiled.read(main)
            return cls.parse(model.zip(), model.kind, main)
        except Exception as error:
            raise BadInputError(
                f"{main} is not a whole compiled model ({first_line(error, 160)}).",
                "Export it again, with `c --standalone` or `wasm`, and keep its files together.",
            ) from error

    @classmethod
    def parse(cls, content: bytes, kind: Kind, path: Path) -> Self:
        if kind in ("c", "wasm"):
            return cls(path, kind, content, Compiled.unzip(content).contract)
        if kind == "onnx":
            from qship.formats.onnx_file import read_onnx

            return cls.of_onnx(read_onnx(content, path.parent), path)
        from qship.formats.tflite_file import read_tflite

        graph = read_tflite(content)
        return cls(path, kind, content, graph.contract, tflite=graph)

    @classmethod
    def of_onnx(cls, model: "ModelProto", path: Path) -> Self:
        from qship.formats.onnx_file import onnx_precision, onnx_signature

        signature = onnx_signature(model)
        inputs, outputs = (tuple(map(Port, specs)) for specs in (signature.inputs, signature.outputs))
        contract = Contract(inputs, outputs, onnx_precision(model))
        return cls(path, "onnx", model.SerializeToString(), contract, model)

    @property
    def signature(self) -> Signature:
        """Of the tensors as the file stores them."""
        return self.contract.stored

    @property
    def precision(self) -> str:
        return self.contract.precision

    @property
    def is_ours(self) -> bool:
        maker = self.tflite.description if self.tflite else self.onnx.producer_name if self.onnx else "qship"
        return maker.startswith("qship")
