"""Pictures of where a layer's weights are zero."""

import base64
import struct
import zlib

import numpy as np

from nncc_runtime.types import Array

_LARGEST = (128, 256)


def sparsity_picture(weights: Array) -> str:
    """A PNG as a data URL: a row for each filter, dark where a weight is not zero. Large layers are averaged down."""
    density = (weights != 0).reshape(len(weights), -1)
    for axis, most in enumerate(_LARGEST):
        starts = np.unique(np.arange(most) * density.shape[axis] // most)
        sizes = np.diff(starts, append=density.shape[axis])
        density = np.add.reduceat(density, starts, axis, np.float32) / np.expand_dims(sizes, 1 - axis)
    return f"data:image/png;base64,{base64.b64encode(_png(np.rint(255 - 215 * density).astype(np.uint8))).decode()}"


def _png(grey: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = grey.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    scanlines = np.pad(grey, ((0, 0), (1, 0))).tobytes()  # Each starts with its filter type, which is none.
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(scanlines)) + chunk(b"IEND", b"")
    )
