"""Estimates the cycles of firmware as Unicorn runs it: decodes and prices instructions for stopwatch.c to add up."""

import ctypes
import enum
import functools
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import NnccError
from .cores import Core
from .firmware import Firmware
from .toolchain import Builder, host_compiler

_SOURCE = Path(__file__).with_suffix(".c")
_END_MARK = -1
_Decode = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32)
_INSTRUCTION = np.dtype(
    [(name, "i4") for name in ("mark", "aligned_register")]
    + [(name, "u1") for name in ("bytes", "cycles", "pipelined_saving", "opens_pipeline")]
)
_ACCOUNT = np.dtype([("cycles", "u8"), ("instructions", "u8")])


class Outcome(enum.IntEnum):
    RUNNING = 0
    OUT_OF_INSTRUCTIONS = 1
    UNDECODABLE = 2
    UNPAIRED_MARKS = 3
    UNALIGNED = 4


class _State(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("code", "last_use", "accounts")),
        ("decode", _Decode),
        *((name, ctypes.c_void_p) for name in ("stop", "read_register")),
        *((name, ctypes.c_uint32) for name in ("code_start", "code_bytes")),
        *((name, ctypes.c_uint32) for name in ("taken_branch", "cache_lines", "cache_line_shift", "cache_miss")),
        ("instructions_left", ctypes.c_int64),
        ("fetches", ctypes.c_uint64),
        *((name, ctypes.c_uint32) for name in ("outcome", "block_start", "block_end", "pipeline_open")),
        *((name, ctypes.c_uint32) for name in ("depth", "lines_held")),
        ("open_accounts", ctypes.c_uint32 * 64),
        ("cache", ctypes.c_uint32 * 4096),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(prefix="nncc-", ignore_cleanup_errors=True) as scratch:
        builder = Builder(host_compiler(), Path(scratch))
        return ctypes.CDLL(str(builder.build(_SOURCE, ["-O2", "-shared", "-fPIC", _SOURCE], "stopwatch.so")))


def _words_in_list(operands: str) -> int:
    """The words that a register list such as `r0!, {d8, d9}` moves."""
    registers = operands.partition("{")[2].split(",")
    return sum(2 if register.strip().startswith("d") else 1 for register in registers)


class Stopwatch:
    """Charges each instruction to the innermost open layer."""

    def __init__(self, engine: Any, core: Core, firmware: Firmware, layers: int) -> None:
        import capstone
        from unicorn import UC_HOOK_BLOCK, UC_HOOK_CODE, UcError
        from unicorn.unicorn_py3.unicorn import uclib

        if strays := set(firmware.marks.values()) - set(range(_END_MARK, layers)):
            raise NnccError(f"The C begins layer {min(strays)}, which report.json lacks. Compile the model again.")
        architecture, timing, code = core.architecture, core.timing, firmware.code
        modes = sum(getattr(capstone, mode) for mode in architecture.capstone_modes)
        self._disassembler = capstone.Cs(getattr(capstone, architecture.capstone_arch), modes)
        self._engine = engine
        self._core = core
        self._marks = firmware.marks
        self._code = np.zeros(len(code) // 2 + 1, _INSTRUCTION)
        self._last_use = np.zeros(len(code) // timing.cache_line_bytes + 2, np.uint64)
        self.accounts = np.zeros(1 + layers, _ACCOUNT)
        """The last call's cycles and instructions: between layers, then in each layer."""
        self._state = _State(
            code=self._code.ctypes.data,
            last_use=self._last_use.ctypes.data,
            accounts=self.accounts.ctypes.data,
            decode=_Decode(self._decode),
            stop=ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p),
            read_register=ctypes.cast(uclib.uc_reg_read, ctypes.c_void_p),
            code_start=code.start,
            code_bytes=len(code),
            taken_branch=timing.taken_branch,
            cache_lines=timing.cache_lines,
            cache_line_shift=timing.cache_line_bytes.bit_length() - 1,
            cache_miss=timing.cache_miss,
        )
        # The binding's own hook_add takes only Python callbacks. A range that ends before it begins means everywhere.
        for kind, callback in ((UC_HOOK_BLOCK, _library().on_block), (UC_HOOK_CODE, _library().on_instruction)):
            handle = ctypes.byref(ctypes.c_size_t())
            if error := uclib.uc_hook_add(engine._uch, handle, kind, callback, ctypes.byref(self._state), 1, 0):
                raise UcError(error)

    def start(self, entry: int, instruction_limit: int) -> None:
        """Readies for a call of the function at `entry`, with nothing counted and a cold cache."""
        state = self._state
        state.instructions_left = instruction_limit
        state.block_start = state.block_end = entry
        state.outcome = state.pipeline_open = state.depth = state.lines_held = 0
        self._last_use.fill(0)
        self.accounts.fill(0)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._state.outcome)

    @property
    def block(self) -> int:
        """The address of the last block entered."""
        return int(self._state.block_start)

    @property
    def open_layer(self) -> int | None:
        account = self._state.open_accounts[self._state.depth]
        return account - 1 if account else None

    def _decode(self, start: int, size: int) -> None:
        # Only code that runs is decoded: constants lie among the instructions.
        block = bytes(self._engine.mem_read(start, size))
        for address, length, mnemonic, operands in self._disassembler.disasm_lite(block, start):
            text = f"{mnemonic} {operands}"
            cost = self._core.timing.cost(text)
            access = re.match(self._core.architecture.word_aligned_access, text)
            base = self._core.architecture.register_id(access["base"]) if access else 0
            cycles = cost.cycles + (cost.per_word and cost.per_word * _words_in_list(operands))
            layer = self._marks.get(address)
            mark = 0 if layer is None else _END_MARK if layer == _END_MARK else 1 + layer
            index = (address - self._state.code_start) // 2
            self._code[index] = (mark, base, length, cycles, cost.pipelined_saving, cost.opens_pipeline)
