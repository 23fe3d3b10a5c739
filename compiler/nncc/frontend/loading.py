"""Reads a model file, and the files of weights beside it."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx.external_data_helper import uses_external_data

from ..errors import NnccError
from .limits import MAX_FILE_BYTES

_LFS_POINTER = b"version https://git-lfs"
_EXPORT = "Export the model to ONNX from its framework."
_OTHER_FORMATS = [
    (0, _LFS_POINTER, "a Git LFS pointer", "Fetch the model with `git lfs pull`."),
    (4, b"TFL3", "a TensorFlow Lite model", "Convert it with `python -m tf2onnx.convert --tflite`."),
    (4, b"ORTM", "a model in onnxruntime's own format", "Use the .onnx file that it was made from."),
    (0, b"\x89HDF", "an HDF5 file, as Keras saves", "Export the model to ONNX with tf2onnx."),
    (0, b"PK\x03\x04", "a zip archive, as PyTorch and Keras save", _EXPORT),
    (0, b"\x1f\x8b", "a gzip archive", "Unpack it."),
    *((0, start, "a web page", "Download the raw file.") for start in (b"<!DOCTYPE", b"<!doctype", b"<html")),
    *((0, bytes([0x80, protocol]), "a Python pickle", _EXPORT) for protocol in range(2, 6)),
    (4, b"ET12", "an ExecuTorch program", _EXPORT),
    (0, b"GGUF", "a GGUF file", _EXPORT),
    (4, b"\0\0\0\0{", "a safetensors file of weights", _EXPORT),
    (0, b"\x93NUMPY", "a NumPy array", "Give the path of an .onnx file."),
    (0, b"{", "JSON text", _EXPORT),
    (0, b"ir_version:", "a printout of a model", "Save the binary form with onnx.save."),
]


def load_model(path: Path) -> onnx.ModelProto:
    """The model with all of its weights inside it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise NnccError(f"{path} is too large: the limit is {MAX_FILE_BYTES:,} bytes. Use a smaller model.")
        if not path.is_file():
            raise NnccError(f"{path} is not a file. Give the path of an .onnx file.")
        model = _parse(path, path.read_bytes())
    except OSError as error:
        raise NnccError(f"cannot read {path}: {error.strerror}. Give the path of an .onnx file.") from error
    except ValueError as error:
        raise NnccError(f"cannot read {str(path)!r}: {error}. Give the path of an .onnx file.") from error

    room = MAX_FILE_BYTES
    for part in _parts(path, model):
        if isinstance(part, onnx.TensorProto) and uses_external_data(part):
            room -= _read_external(path, part, room)
    return model


def _parse(path: Path, content: bytes) -> onnx.ModelProto:
    if not content:
        raise NnccError(f"{path} is empty. Export or copy the model again.")
    for offset, magic, kind, advice in _OTHER_FORMATS:
        if content.startswith(magic, offset):
            raise NnccError(f"{path} is {kind}, not an ONNX model. {advice}")
    try:
        return onnx.load_model_from_string(content)
    except DecodeError as error:
        raise _corrupt(path) from error


def _corrupt(path: Path) -> NnccError:
    return NnccError(f"{path} does not parse as ONNX: it is truncated, corrupt or in another format. Export it again.")


def _parts(path: Path, message: Message) -> Iterator[Message]:
    """Every message in the model. On the way, refuses names that are not UTF-8, which the parser gives as bytes."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(path, part)
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = [value] if isinstance(value, str | bytes) else value
            if any(isinstance(text, bytes) for text in texts):
                raise _corrupt(path)
    yield message


def _read_external(path: Path, tensor: onnx.TensorProto, room: int) -> int:
    """Moves a tensor's data into it, and gives the number of bytes."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"{path}: tensor {tensor.name!r} has its data in {location!r}"
    try:
        source = (path.parent / location).resolve()
        if not source.is_relative_to(path.parent.resolve()):
            raise NnccError(f"{where}, which is outside the model's folder. Save the model with its data beside it.")
        if not source.is_file():
            raise NnccError(f"{where}, which is missing. Copy that file into the model's folder.")
        with source.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise NnccError(f"{where}, which is a Git LFS pointer. Fetch it with `git lfs pull`.")
        size, offset = source.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise NnccError(f"{where}, which is truncated: it has {size:,} bytes. Export the model again.")
        if length > room:
            raise NnccError(f"{where}, which is too large: the limit is {MAX_FILE_BYTES:,} bytes of weights.")
        with source.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, RuntimeError) as error:
        raise NnccError(f"{where}, which cannot be read: {error}. Export the model again.") from error
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return length
