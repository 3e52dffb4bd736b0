"""What all qship commands share. The public names are the errors and the version."""

from qship.errors import BadInputError, CheckFailedError, NotInstalledError, QshipError

__version__ = "0.1.0"
__all__ = ["BadInputError", "CheckFailedError", "NotInstalledError", "QshipError", "__version__"]
