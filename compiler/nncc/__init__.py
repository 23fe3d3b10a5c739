"""An ahead-of-time compiler from ONNX to C for microcontrollers."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import NnccError, UnsupportedError
from .options import Options
from .version import __version__

if TYPE_CHECKING:
    from .api import Compiled, compile
    from .verification import Verification, verify

__all__ = ["Compiled", "NnccError", "Options", "UnsupportedError", "Verification", "__version__", "compile", "verify"]


def __getattr__(name: str) -> Any:
    """Loads the compiler on first use, so that `nncc --help` does not wait for ONNX."""
    if name in __all__:
        module = ".verification" if name in ("Verification", "verify") else ".api"
        return getattr(importlib.import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
