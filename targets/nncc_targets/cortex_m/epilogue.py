"""The last steps of every int8 kernel: saturate, clamp and store."""

from .scheduling import Block, Value


def index_operand(offset: int | str) -> str:
    """Of an address: a number of bytes, or a register that holds it."""
    return offset if isinstance(offset, str) else f"#{offset}"


def store_int8(
    block: Block, value: Value | str, shift: int, low: int, high: int, base: Value | str, offset: int | str
) -> None:
    saturate_int8(block, value, shift, low, high)
    block.do(f"strb {{}}, [{{}}, {index_operand(offset)}]", value, base)


def saturate_int8(block: Block, value: Value | str, shift: int, low: int, high: int) -> None:
    """Makes it `clamp(value >> shift, low, high)`. The shift is free."""
    shifted = f", asr #{shift}" if shift else ""
    saturate, floor = ("usat {0}, #7, {0}", 0) if low >= 0 else ("ssat {0}, #8, {0}", -128)
    block.do(saturate + shifted, value)
    for limit, natural, condition in ((low, floor, "lt"), (high, 127, "gt")):
        if limit != natural:
            compare, move = (
                (f"cmn {{}}, #{-limit}", f"mvn{condition} {{}}, #{~limit}")
                if limit < 0
                else (f"cmp {{}}, #{limit}", f"mov{condition} {{}}, #{limit}")
            )
            block.do(compare, value)
            block.do(f"it {condition}")
            block.do(move, value)
