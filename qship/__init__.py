"""Take a small PyTorch network to the edge and the browser. docs/api.md lists the public names."""

import importlib
from typing import TYPE_CHECKING, Any

from qship.errors import BadInputError, CheckFailedError, NotInstalledError, QshipError

__version__ = "0.1.0"
__all__ = [
    "BadInputError",
    "CheckFailedError",
    "Domain",
    "Exported",
    "NotInstalledError",
    "QshipError",
    "Report",
    "Result",
    "__version__",
    "check",
    "to_c",
    "to_onnx",
    "to_tflite",
    "to_wasm",
]

if TYPE_CHECKING:
    from export.api import to_c, to_onnx, to_tflite, to_wasm
    from qship.domain import Domain
    from qship.results import Exported, Report, Result
    from verify.api import check
else:

    def __getattr__(name: str) -> Any:
        """Every worker imports this package, and needs none of these."""
        if name not in __all__:
            raise AttributeError(f"module 'qship' has no attribute {name!r}")
        from qship.names import our_packages

        homes = {"Domain": "qship.domain", "check": "verify.api"}
        home = homes.get(name, "qship.results" if name[0].isupper() else "export.api")
        with our_packages():  # The user's own export.py or verify.py may hide ours.
            return getattr(importlib.import_module(home), name)
