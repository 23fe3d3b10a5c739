"""Keeps the arena within the feature buffer."""

import sys
from dataclasses import replace

from nncc_targets import Target

from ...errors import NnccError
from ...ir import Graph
from ...options import Options
from ...planner import Plan, plan


def plan_in_feature_buffer(graph: Graph, target: Target, options: Options) -> Plan:
    """What does not fit spills. Unless `--external-ram` says otherwise, there is external memory enough for that."""
    assert target.hardware
    size, planned = target.hardware.feature_bytes, plan(graph, target, options)
    while planned.program.arena_type_bytes > size:
        # A budget for RAM counts the stack too, which lies in the core's own memory.
        ram = size + planned.stack_bytes
        external = sys.maxsize if options.external_ram is None else options.external_ram
        try:
            planned = _spilling(graph, target, replace(options, ram=ram, external_ram=external))
        except NnccError as error:
            raise NnccError(
                f"hardware.feature_bytes is {size}, which with a stack of {planned.stack_bytes} bytes acts as "
                f"--ram {ram}. {error}"
            ) from error
    return planned


def _spilling(graph: Graph, target: Target, options: Options) -> Plan:
    """Tiles are faster, as the engines read an input many times. Where there is no room for one, they do without."""
    try:
        return plan(graph, target, options)
    except NnccError:
        return plan(graph, target, options, tiles=False)
