"""Removes the copies of each primary capsule, one for each output, that many implementations make for their MatMul."""

import math
from dataclasses import replace

import numpy as np

from nncc_runtime.ops import Conv

from ...ir import Node, View
from ..rewriting import Rewriter
from .elements import Elements


def share_tiled_input(r: Rewriter, node: Node) -> View | None:
    """Neighbouring groups that read the same elements are one group."""
    conv, x = node.op, node.inputs[0]
    if not isinstance(conv, Conv) or conv.groups == 1 or x.shape[:2] != (1, 1):
        return None
    read = Elements.of(r, x).arranged(lambda positions: positions.reshape(conv.groups, -1))
    changes = 1 + np.flatnonzero(np.diff(read.positions, axis=0).any(axis=1))
    if (copies := math.gcd(conv.groups, *changes.tolist())) == 1:
        return None
    once = read.arranged(lambda positions: positions[::copies].reshape(1, 1, -1)).gathered()
    return r.add(replace(conv, groups=conv.groups // copies), once)
