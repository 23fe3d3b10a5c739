from itertools import combinations, permutations
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc.planner.packing import Buffer, Overlap, lower_bound, pack
from nncc.planner.packing.problem import Problem

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def height(buffers, offsets):
    return max((offset + b.size for b, offset in zip(buffers, offsets) if b.start < b.end), default=0)


def collide(buffers, overlaps, offsets, i, j):
    """The rules as they are stated, with none of the packer's arithmetic."""
    a, b = buffers[i], buffers[j]
    ends = {k: offsets[k] + buffers[k].size for k in (i, j)}
    if max(a.start, b.start) >= min(a.end, b.end) or max(offsets[i], offsets[j]) >= min(ends.values()):
        return False
    return not any(
        (o.lead is not None and offsets[o.result] <= offsets[o.source] - o.lead)
        or (o.lag is not None and ends[o.result] >= ends[o.source] + o.lag)
        for o in overlaps
        if {o.source, o.result} == {i, j}
    )


def packed_height(buffers, overlaps=(), **options):
    offsets = pack(buffers, overlaps, **options)
    assert len(offsets) == len(buffers)
    assert all(type(offset) is int and offset >= 0 and offset % b.alignment == 0 for b, offset in zip(buffers, offsets))
    assert not any(collide(buffers, overlaps, offsets, i, j) for i, j in combinations(range(len(buffers)), 2))
    return height(buffers, offsets)


def fits(buffers, overlaps, capacity, offsets=()):
    """Tries every offset of every buffer."""
    i = len(offsets)
    if i == len(buffers):
        return True
    b = buffers[i]
    candidates = range(0, capacity - b.size + 1, b.alignment) if b.start < b.end else [0]
    return any(
        not any(collide(buffers, overlaps, (*offsets, offset), i, j) for j in range(i))
        and fits(buffers, overlaps, capacity, (*offsets, offset))
        for offset in candidates
    )


@st.composite
def problems(draw, most, largest=24, last_start=6):
    shapes = st.tuples(
        st.integers(0, largest), st.integers(0, last_start), st.integers(0, 4), st.sampled_from([1, 1, 3, 4, 8])
    )
    buffers = [Buffer(n, t, t + steps, align) for n, t, steps, align in draw(st.lists(shapes, max_size=most))]
    margins = st.none() | st.integers(0, largest // 2)
    overlaps = []
    for s, r in permutations(range(len(buffers)), 2):
        free = not any(o.source == s or o.result == r or (o.source, o.result) == (r, s) for o in overlaps)
        if free and buffers[s].end - 1 == buffers[r].start and draw(st.booleans()):
            overlaps.append(Overlap(s, r, draw(margins), draw(margins)))
    return buffers, overlaps


class Network:
    """The buffers of a random network. Each layer has scratch, and may overlap an input that it is the last to read."""

    def __init__(self, seed, block, blocks, overlapping):
        self.random = Random(seed)
        # Few sizes make the peak recur all along the network, which leaves the packer little slack.
        self.sizes = self.random.sample([2048, 3072, 4096, 6144, 8192, 8190, 12288, 16384], self.random.randint(1, 4))
        self.scratch_sizes = [self.random.randint(1, 600) for _ in range(2)]
        self.tensors = [[self.size(), 0, 1]]
        self.scratch = []
        self.first_inputs = []
        x = 0
        for _ in range(blocks):
            x = getattr(self, block)(x)
        self.buffers = [Buffer(*tensor) for tensor in self.tensors] + self.scratch
        self.overlaps = [
            self.overlap(source, step + 1)
            for step, source in enumerate(self.first_inputs)
            if overlapping and self.buffers[source].end == step + 1 and self.random.random() < 0.9
        ]

    def size(self):
        return self.random.choice(self.sizes)

    def overlap(self, source, result):
        margin = max(0, self.buffers[result].size - self.buffers[source].size) + self.random.choice([0, 256, 512])
        return Overlap(source, result, margin, margin)

    def layer(self, *inputs, size=None):
        step = len(self.first_inputs)
        self.first_inputs.append(inputs[0])
        for x in inputs:
            self.tensors[x][2] = step + 1
        self.scratch += [
            Buffer(self.random.choice(self.scratch_sizes), step, step + 1) for _ in range(self.random.randint(0, 2))
        ]
        self.tensors.append([size or self.size(), step, step + 1])
        return step + 1

    def chain(self, x):
        return self.layer(self.layer(x))

    def residual(self, x):
        size = self.tensors[x][0] if self.random.random() < 0.7 else self.size()
        y = self.layer(self.layer(x), size=size)
        return self.layer(y, x if size == self.tensors[x][0] else self.layer(x, size=size), size=size)

    def inception(self, x):
        return self.layer(self.layer(x), self.chain(x), self.chain(x), self.chain(x))

    def unet(self, x, depth=3):
        skip = self.chain(x)
        return self.layer(self.layer(self.unet(self.layer(skip), depth - 1)), skip) if depth else skip


@seeded
@given(problems(most=14), st.sampled_from([0, 10]))
def test_packings_are_valid_and_never_beat_the_bound(problem, effort):
    assert packed_height(*problem, effort=effort) >= lower_bound(*problem)


@seeded
@given(problems(most=4, largest=6, last_start=2))
def test_no_packing_is_below_the_bound_where_the_search_stops(problem):
    bound = Problem(*problem).aligned_bound()
    assert bound == 0 or not fits(*problem, bound - 1)


@seeded
@given(problems(most=4, largest=6, last_start=2))
def test_tiny_problems_without_overlaps_are_packed_optimally(problem):
    buffers, _ = problem
    least = packed_height(buffers, effort=20)
    assert least == 0 or not fits(buffers, (), least - 1)


@seeded
@given(st.lists(st.tuples(st.integers(1, 99), st.lists(st.integers(0, 99), max_size=3)), min_size=1, max_size=12))
def test_a_chain_with_scratch_meets_the_bound_without_search(layers):
    buffers = [Buffer(4 * size, max(step - 1, 0), step + 1) for step, (size, _) in enumerate(layers)]
    buffers += [Buffer(4 * size, step, step + 1) for step, (_, scratch) in enumerate(layers) for size in scratch]
    assert packed_height(buffers, effort=0) == lower_bound(buffers)


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize(("block", "blocks"), [("chain", 12), ("residual", 8), ("inception", 3), ("unet", 1)])
def test_networks_come_within_two_percent_of_the_bound(block, blocks, overlapping):
    for seed in range(5):
        network = Network(seed, block, blocks, overlapping)
        assert packed_height(network.buffers, network.overlaps) <= 1.02 * lower_bound(network.buffers, network.overlaps)


@pytest.mark.parametrize(
    ("lead", "lag", "span"),
    [(None, None, 160), (0, None, 100), (8, None, 108), (None, 4, 104), (8, 12, 108), (99, 99, 160)],
)
def test_an_overlapping_pair_takes_its_tightest_span(lead, lag, span):
    problem = [Buffer(100, 0, 1), Buffer(60, 0, 2)], [Overlap(0, 1, lead, lag)]
    assert lower_bound(*problem) == packed_height(*problem) == span


@pytest.mark.parametrize(("lag", "expected"), [(8, 108), (None, 100 + 5 * 8)])
def test_a_chain_of_overlaps_drifts_only_if_it_cannot_turn(lag, expected):
    buffers = [Buffer(100, step, step + 2) for step in range(6)]
    assert packed_height(buffers, [Overlap(i, i + 1, 8, lag) for i in range(5)]) == expected


def test_results_that_pile_up_for_one_concatenation_meet_the_bound():
    steps = 3000
    states = [Buffer(64, step, step + 2) for step in range(steps - 1)]
    buffers = [*states, *(Buffer(32, step, steps + 1) for step in range(steps)), Buffer(32 * steps, steps, steps + 1)]
    assert height(buffers, pack(buffers)) == 2 * 32 * steps


def test_the_search_stops_at_enough_and_repeats_itself():
    random = Random(1)
    buffers = [Buffer(4 * random.randint(1, 99), t // 2, t // 2 + random.randint(1, 12)) for t in range(60)]
    greedy = packed_height(buffers, effort=0)
    assert packed_height(buffers, effort=100) < greedy == packed_height(buffers, enough=greedy)
    assert pack(buffers, effort=100) == pack(buffers, effort=100)


def test_malformed_problems_are_refused():
    with pytest.raises(ValueError, match="end >= start"):
        Buffer(4, 2, 1)
    with pytest.raises(ValueError, match="dies where its result is born"):
        pack([Buffer(4, 0, 3), Buffer(4, 1, 4)], [Overlap(0, 1, 0, 0)])
