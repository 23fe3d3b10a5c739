"""The accelerator's units once more, as plainly as can be: one cycle, one element or one pair at a time."""

from collections import Counter, deque
from itertools import product


class Ports:
    """The three ports, the weight loader and the drain."""

    def __init__(self, hardware, writes_first=True):
        self.hardware, self.writes_first = hardware, writes_first
        self.time = self.level = self.low = self.high = self.limit = 0

    def tick(self, wants_external=False):
        """Gives whether the engine got the external port, and whether the weight buffer's port is free."""
        h, now = self.hardware, self.time
        self.time += 1
        if self.level and now % h.drain_period == 0:
            self.level = max(0, self.level - h.external_port)
            return False, True
        if wants_external or self.high >= self.limit:
            return wants_external, True
        before, self.high = self.high, min(self.limit, self.high + h.external_port)
        self.low = max(self.low, self.high - h.weight_bytes)
        return False, before // h.weight_port == self.high // h.weight_port

    def idle(self, cycles):
        for _ in range(cycles):
            self.tick()

    def await_command(self, span, ahead):
        if not self.low <= span.start <= self.high:
            self.low = self.high = span.start
        self.limit = max(span.stop, min(ahead.stop, min(ahead.start, span.start) + self.hardware.weight_bytes))
        while self.high < span.stop:
            self.tick()
        self.idle(self.hardware.command_latency)

    def beat(self, work, reads, writes, weight_reads, output, external_reads, reserved, spilled):
        while reserved and self.level + reserved > self.hardware.auxiliary_bytes:
            self.tick()
        done = written = 0
        while work > 0 or reads or done < output or weight_reads or external_reads:
            due = done < output and (done + 1) * writes // output > written
            if due and (self.writes_first or not reads):
                done, written = done + 1, written + 1
            else:
                done, reads = done + (not due), max(0, reads - 1)
            served, weights_free = self.tick(external_reads > 0)
            work, external_reads = work - 1, external_reads - served
            weight_reads = max(0, weight_reads - weights_free)
        self.level += spilled
        self.idle(self.hardware.pass_latency)


def accesses(addresses, itemsize, port):
    count, room, following = 0, 0, None
    for byte in (address + offset for address in addresses for offset in range(itemsize)):
        if byte != following or not room:
            count, room = count + 1, port
        room, following = room - 1, byte + 1
    return count


class Decoder:
    """A ring of elements and validity bits, with a write pointer, the current and next pointers, and a mark."""

    def __init__(self, data, valid, repeats=False, size=2):
        self.memory, self.repeats = list(zip(data.tolist(), valid.tolist())), repeats
        self.ring, self.write, self.current, self.mark, self.reads = [None] * size, 0, 0, 0, 0

    def _element(self, pointer):
        """As (whether it is sent, how many it stands for, its value if it has one)."""
        while self.write <= pointer:
            self.ring[self.write % len(self.ring)] = self.memory[self.write]
            self.write, self.reads = self.write + 1, self.reads + 1
        value, valid = self.ring[pointer % len(self.ring)]
        if valid:
            return True, 1, value
        return self.repeats and value < 0, value & (0x7F if self.repeats else 0xFF), None

    def run(self):
        """For each cycle, the address and the value that it sends, or None if the clock is gated."""
        cycles, address, last = [], 0, None
        while self.current < len(self.memory):
            sent, count, value = self._element(self.current)
            last = last if value is None else value
            cycles += [(address + i, last) for i in range(count)] if sent else [None]
            address, self.current = address + count, self.current + 1
            if sent and self.current < len(self.memory):
                next_sent, run, _ = self._element(self.current)
                if not next_sent and run:
                    address, self.current = address + run, self.current + 1
        return cycles

    def rewind(self):
        if self.write - self.mark > len(self.ring):
            self.write = self.mark
        self.current = self.mark


def matrix_engine(pes, columns, width, hardware):
    """Cycles, stalled cycles and shifts."""
    size, waiting = hardware.group_size, deque(zip(pes, columns))
    queues = {pe: deque() for pe in pes}
    local = {pe: deque(maxlen=hardware.local_groups) for pe in pes}
    supply, busy = Counter(), {}
    cycles = misses = shifts = 0
    while waiting or busy or any(queues.values()):
        for pe, queue in queues.items():
            if pe not in busy and queue:
                busy[pe] = queue.popleft()
            if pe in busy:
                group, held = busy[pe] // size, local[pe]
                if held and group < held[0]:
                    held.clear()
                    supply[pe] = group
                if group in held:
                    shift = busy.pop(pe) == held[-1] * size + size - 1 and hardware.local_prefetch
                else:
                    shift, misses = True, misses + 1
                if shift:
                    held.append(supply[pe])
                    supply[pe], shifts = supply[pe] + 1, shifts + 1
        for _ in range(width):
            if waiting and len(queues[waiting[0][0]]) < hardware.queue_length:
                pe, column = waiting.popleft()
                queues[pe].append(column)
        cycles += 1
    return cycles, misses, shifts


def index_engine(command, x, weights, hardware):
    """The cycles of each pass, and the multiplies, for one command on a dense map. `weights` is None if all count."""
    rows, columns, tiling = command.window.rows, command.window.columns, command.tiling
    members, group_channels = command.filters // command.groups, command.channels // command.groups

    def reached(axis, index, first, size):
        """By tap of the mirrored kernel, the outputs of a tile that a feature meets."""
        met = {}
        for tap in range(axis.kernel):
            output, remainder = divmod(index + axis.before - (axis.kernel - 1 - tap) * axis.dilation, axis.stride)
            if not remainder and first <= output < min(first + size, axis.outputs):
                met[tap] = output - first
        return met

    def phase(axis, tap):
        return (axis.extent // 2 - (axis.kernel - 1 - tap) * axis.dilation) % axis.stride

    taps = sorted(product(range(rows.kernel), range(columns.kernel)), key=lambda t: (*map(phase, (rows, columns), t),))
    lengths = [0] * command.channels
    if weights is not None:
        for channel in range(command.channels):
            group, own = divmod(channel, group_channels)
            lengths[channel] = int((weights[group * members :][:members, :, :, own] != 0).sum())

    passes, multiplies = [], 0
    for top, left in product(range(0, rows.outputs, tiling.rows), range(0, columns.outputs, tiling.columns)):
        features = [
            (y, at, channel, down, along)
            for y, at in product(range(rows.size), range(columns.size))
            if (down := reached(rows, y, top, tiling.rows)) and (along := reached(columns, at, left, tiling.columns))
            for channel in range(command.channels)
        ]
        passes.append(0)
        for start in range(0, len(features), hardware.list_length):
            step, banks, words, indexed = features[start : start + hardware.list_length], Counter(), [], 0
            for y, at, channel, down, along in step:
                if x[y, at, channel] == command.zero and hardware.zero_skipping:
                    continue
                group, own = divmod(channel, group_channels)
                met = [(i, j) for i, j in taps if i in down and j in along]
                for (i, j), filter in product(met, range(group * members, (group + 1) * members)):
                    if weights is None or weights[filter, -1 - i, -1 - j, own]:
                        banks[(down[i] * tiling.row_pitch + along[j] * tiling.pixel_pitch + filter) % hardware.pes] += 1
                first, last = (channel * len(taps) + taps.index(met[end]) for end in (0, -1))
                span = range(first * members, (last + 1) * members)
                if weights is not None:
                    span = range(sum(lengths[:channel]), sum(lengths[: channel + 1]))
                for word in sorted({byte // hardware.weight_port for byte in span}):
                    words += [word] * (words[-1:] != [word])
                indexed += lengths[channel]
            multiplies += banks.total()
            addresses = [(y * columns.size + at) * command.channels + channel for y, at, channel, _, _ in step]
            reads = accesses(addresses, 1, hardware.feature_port)
            word_reads = len(words) * (1 if weights is None else 2)
            while banks or reads > 0 or word_reads > 0 or indexed > 0:
                banks = banks - Counter(banks.keys())
                reads, word_reads, indexed = reads - 1, word_reads - 1, indexed - hardware.remappers
                passes[-1] += 1
    return passes, multiplies
