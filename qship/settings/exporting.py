"""What an export to ONNX or TFLite is asked to do."""

from dataclasses import dataclass
from typing import Literal

from qship.errors import BadInputError
from qship.settings.declaring import setting
from qship.settings.judging import Judging
from qship.settings.precision import PrecisionSettings
from qship.settings.reading import ModelOptions
from qship.terminal.command import byte_size, positive_int

Batch = int | Literal["dynamic"]


def _batch(text: str) -> Batch:
    return "dynamic" if text == "dynamic" else positive_int(text)


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Judging, ModelOptions):
    """Every target takes these."""

    batch: Batch | None = setting(
        None, "default: dynamic for ONNX, and otherwise 1", metavar="N|dynamic", parse=_batch
    )
    max_size: int | None = setting(None, "fail if the file is larger", metavar="500K", parse=byte_size)
    exporter: Literal["auto", "torchscript", "dynamo"] = setting(
        "auto", "PyTorch's ONNX exporter; auto tries each in turn"
    )
    verify: bool = setting(True, "skip the parity check")

    @property
    def file_precision(self) -> str:
        return "fp32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch not in (None, "dynamic") and not (isinstance(self.batch, int) and self.batch > 0):
            raise BadInputError(
                f"{self.batch!r} is not a batch size.", "Give a whole number above 0, or `dynamic`."
            )
        named = [shape[0] for shape in self.input_shapes if shape and isinstance(shape[0], str)]
        if named and self.batch is not None:
            raise BadInputError(
                f"--batch and the dimension {named[0]} both set the first axis.", "Leave out --batch."
            )


@dataclass(frozen=True, kw_only=True)
class OnnxSettings(ExportSettings):
    precision: Literal["fp32", "fp16", "int8-weights", "int8-dynamic", "int4-weights", "int8", "auto"] = (
        setting("fp32", "of the weights and the arithmetic; auto takes the narrowest that passes")
    )

    @property
    def file_precision(self) -> str:
        return "int8" if self.precision == "auto" else self.precision


@dataclass(frozen=True, kw_only=True)
class GraphSettings(PrecisionSettings, ExportSettings):
    """Every target that is written from our own graph takes these."""

    dump_ir: bool = setting(False, "print the graph after each stage of the compiler")


@dataclass(frozen=True, kw_only=True)
class TfliteSettings(GraphSettings):
    group_conv: Literal["rewrite", "native"] = setting("rewrite", "native is quicker; old runtimes refuse it")
    converter: Literal["builtin", "tinynn"] = setting("builtin", "tinynn: Alibaba's TinyNeuralNetwork")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.converter == "tinynn" and (
            self.preset.is_rounded or self.batch not in (None, 1) or self.dims
        ):
            raise BadInputError(
                "--converter tinynn writes fp32 at batch 1.", "Leave out --precision, --batch and --dim."
            )
