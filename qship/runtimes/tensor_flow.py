"""TensorFlow's own `tf.lite.Interpreter`."""

import os
import platform
import warnings

from qship.errors import NotInstalledError, missing_extra
from qship.formats.signature import Signature
from qship.runtimes.interpreter import InterpreterRunner


class TensorFlow(InterpreterRunner):
    def __init__(self, content: bytes, signature: Signature) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        try:
            import tensorflow as tf
        except ImportError as error:
            if platform.machine() not in ("x86_64", "AMD64"):  # The extra's CPU build exists only there.
                raise NotInstalledError(
                    "TensorFlow is not installed.", "Run: pip install tensorflow"
                ) from error
            raise missing_extra("TensorFlow", "tensorflow") from error
        with warnings.catch_warnings(action="ignore"):
            super().__init__(tf.lite.Interpreter(model_content=content, num_threads=1), tf.__version__)
