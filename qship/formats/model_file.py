"""An exported file, read once."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from qship import BadInputError
from qship.errors import first_line
from qship.loading.source import file_kind
from qship.signature import Signature, TensorSpec

if TYPE_CHECKING:
    from onnx import ModelProto

    from qship.formats.tflite_file import FileTensor, TfliteGraph

Kind = Literal["onnx", "tflite"]


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    kind: Kind
    content: bytes
    signature: Signature
    precision: str
    onnx: "ModelProto | None" = None
    tflite: "TfliteGraph | None" = None

    @classmethod
    def read(cls, path: Path) -> Self:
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
    def parse(cls, content: bytes, kind: Kind, path: Path) -> Self:
        if kind == "onnx":
            from qship.formats.onnx_file import read_onnx

            return cls.of_onnx(read_onnx(content, path.parent), path)
        from qship.formats.tflite_file import read_tflite

        graph = read_tflite(content)
        signature = Signature(_specs(graph.inputs), _specs(graph.outputs))
        return cls(path, kind, content, signature, graph.precision, tflite=graph)

    @classmethod
    def of_onnx(cls, model: "ModelProto", path: Path) -> Self:
        from qship.formats.onnx_file import onnx_precision, onnx_signature

        return cls(
            path, "onnx", model.SerializeToString(), onnx_signature(model), onnx_precision(model), model
        )

    @property
    def is_ours(self) -> bool:
        maker = self.tflite.description if self.tflite else self.onnx.producer_name if self.onnx else ""
        return maker.startswith("qship")


def _specs(tensors: "list[tuple[str, FileTensor]]") -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(name, tensor.dims, tensor.dtype) for name, tensor in tensors)
