"""Alibaba's TinyNeuralNetwork as a second converter. It runs in the PyTorch worker."""

import tempfile
import warnings
from pathlib import Path

from torch import Tensor, nn

from qship import NotInstalledError
from qship.console import silenced_output
from qship.errors import first_line

PROJECT_PAGE = "https://github.com/alibaba/TinyNeuralNetwork"


def convert(module: nn.Module, examples: tuple[Tensor, ...], native_groups: bool) -> bytes:
    try:
        from tinynn.converter import TFLiteConverter
    except ImportError as error:
        raise NotInstalledError(
            f"Alibaba's TinyNeuralNetwork is not installed ({first_line(error)}).",
            f"Install it from {PROJECT_PAGE}. The PyPI package named tinynn is another project.",
        ) from error
    with tempfile.TemporaryDirectory() as folder, silenced_output(), warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.tflite"
        TFLiteConverter(
            module, examples, str(path), nchw_transpose=False, group_conv_rewrite=not native_groups
        ).convert()
        return path.read_bytes()
