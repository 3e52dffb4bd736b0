"""Alibaba's TinyNeuralNetwork serves as a second converter. It runs in the PyTorch worker."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from export.capture.findings import Findings
from qship import NotInstalledError
from qship.errors import first_line
from qship.terminal.console import silenced_output

if TYPE_CHECKING:
    from qship.loading.network import Network

PROJECT_PAGE = "https://github.com/alibaba/TinyNeuralNetwork"


def convert(network: "Network", native_groups: bool, findings: Findings) -> bytes:
    import torch

    with network.code.running("converting with TinyNeuralNetwork", "Try --converter builtin."):
        try:
            from tinynn.converter import TFLiteConverter
        except ImportError as error:
            raise NotInstalledError(
                f"Alibaba's TinyNeuralNetwork is not installed ({first_line(error)}).",
                f"Install it from {PROJECT_PAGE}. The PyPI package named tinynn is another project.",
            ) from error
        with tempfile.TemporaryDirectory() as folder, silenced_output():
            path, examples = Path(folder) / "model.tflite", tuple(map(torch.tensor, findings.example))
            options = {"nchw_transpose": False, "group_conv_rewrite": not native_groups}
            TFLiteConverter(network.module, examples, str(path), **options).convert()
            return path.read_bytes()
