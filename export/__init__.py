"""Export a PyTorch network to TFLite, ONNX, C or WebAssembly. A file gets its name only after the gate."""

from export.api import to_c, to_onnx, to_tflite, to_wasm
from qship.results import Exported

__all__ = ["Exported", "to_c", "to_onnx", "to_tflite", "to_wasm"]
