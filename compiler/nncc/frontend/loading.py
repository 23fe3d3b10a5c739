"""Reads a model file."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ..errors import NnccError


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except OSError as error:
        raise NnccError(f"cannot read {path}: {error.strerror}") from error
    except DecodeError as error:
        raise NnccError(f"{path} does not parse as ONNX: it is truncated or corrupt. Export it again.") from error
