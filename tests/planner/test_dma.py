"""The user's own copy routines, as lazy as a DMA engine may be."""

import numpy as np

from nncc.options import Options
from nncc.planner import plan
from nncc_targets import built_in_targets
from support.checks import SANITIZERS
from support.graphs import Maps, runs_of
from support.sites import run_plan

LAZY_ENGINE = """
#include <string.h>
static struct { void *to; const void *from; size_t bytes; } queue[1024];
static int queued;
#define NET_COPY_START(t, f, n) (queue[queued].to = (t), queue[queued].from = (f), queue[queued].bytes = (n), \\
                                 memset(queue[queued].to, 0x55, queue[queued].bytes), queued++)
#define NET_COPY_WAIT() while (queued) queued--, memcpy(queue[queued].to, queue[queued].from, queue[queued].bytes)
"""


def test_nothing_is_needed_before_its_wait(tmp_path):
    maps, target = Maps(), built_in_targets()["portable"]
    channels_first = maps.input(3, 40, 24).transpose((1, 2, 0))
    graph = maps.finish(maps.conv(maps.conv(channels_first, 8), 4))
    planned = plan(graph, target, Options(ram=2600, external_ram=1 << 20))
    assert planned.moved_bytes == 40 * 24 * (3 + 4)
    (header := tmp_path / "engine.h").write_text(LAZY_ENGINE)
    inputs, expected = runs_of(graph)
    flags = (*SANITIZERS, "-Wno-unused-variable", "-D_POSIX_C_SOURCE=200809L", "-include", str(header))
    np.testing.assert_equal(run_plan(planned, target, inputs, flags=flags).outputs, expected)
