"""An exported file, read once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from qship import BadInputError
from qship.errors import first_line
from qship.formats.compiled import Compiled
from qship.formats.contract import Contract
from qship.formats.kinds import file_kind
from qship.formats.micro_folder import find_array, read_array
from qship.formats.scratch import LARGE, Scratch
from qship.formats.signature import Signature

if TYPE_CHECKING:
    from onnx import ModelProto

    from qship.formats.tflite_file import TfliteGraph

Kind = Literal["onnx", "tflite", "c", "wasm"]


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    kind: Kind
    stored: bytes | Scratch
    contract: Contract
    onnx: "ModelProto | None" = None  # Of a large file, it lacks the values of the weights.
    tflite: "TfliteGraph | None" = None

    @classmethod
    def read(cls, path: Path) -> Self:
        array = find_array(path)
        if not array and (main := Compiled.find(path)):
            return cls._read_compiled(main)
        kind = "tflite" if array else file_kind(path)
        if kind == "checkpoint":
            raise BadInputError(f"{path} is neither an ONNX nor a TFLite file.", "Give an exported file.")
        try:
            if kind == "tflite":
                return cls.of_tflite(read_array(array) if array else path.read_bytes(), array or path)
            from qship.formats.onnx_file import read_onnx

            return cls.of_onnx(read_onnx(path.read_bytes(), path.parent), path)
        except BadInputError:
            raise
        except Exception as error:
            name = "ONNX" if kind == "onnx" else "TFLite"
            raise BadInputError(
                f"{path} is cut short, damaged or no {name} file ({first_line(error, 160)}).",
                "Export or download it again, along with any weights file beside it.",
            ) from error

    @classmethod
    def _read_compiled(cls, main: Path) -> Self:
        try:
            return cls.of_compiled(Compiled.read(main), main)
        except Exception as error:
            raise BadInputError(
                f"{main} is not a whole compiled model ({first_line(error, 160)}).",
                "Export it again, with `c --standalone` or `wasm`, and keep its files together.",
            ) from error

    @classmethod
    def of_compiled(cls, model: Compiled, path: Path) -> Self:
        return cls(path, model.kind, _stored(model.zip()), model.contract)

    @classmethod
    def of_tflite(cls, content: bytes, path: Path) -> Self:
        from qship.formats.tflite_file import read_tflite

        stored = _stored(content)
        graph = read_tflite(stored.mapped() if isinstance(stored, Scratch) else stored)
        return cls(path, "tflite", stored, graph.contract, tflite=graph)

    @classmethod
    def of_onnx(cls, model: "ModelProto", path: Path) -> Self:
        from qship.formats.onnx_file import onnx_contract, outline_of

        contract, stored = onnx_contract(model), _stored(model.SerializeToString())
        return cls(
            path, "onnx", stored, contract, outline_of(model) if isinstance(stored, Scratch) else model
        )

    @property
    def content(self) -> bytes:
        return self.stored.path.read_bytes() if isinstance(self.stored, Scratch) else self.stored

    @property
    def size(self) -> int:
        return len(self.stored)

    @property
    def is_large(self) -> bool:
        return isinstance(self.stored, Scratch)

    @property
    def for_runtimes(self) -> bytes | Path:
        """A path lasts as long as this object."""
        return self.stored.path if isinstance(self.stored, Scratch) else self.stored

    def onnx_with_weights(self) -> "ModelProto":
        assert self.onnx
        return type(self.onnx).FromString(self.content) if self.is_large else self.onnx

    @property
    def signature(self) -> Signature:
        """Describe the tensors as the file stores them."""
        return self.contract.stored

    @property
    def precision(self) -> str:
        return self.contract.precision

    @property
    def is_ours(self) -> bool:
        maker = self.tflite.description if self.tflite else self.onnx.producer_name if self.onnx else "qship"
        return maker.startswith("qship")


def _stored(content: bytes) -> bytes | Scratch:
    return Scratch(content) if len(content) > LARGE else content
