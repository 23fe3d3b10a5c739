"""Integer routing, with two elements of a capsule in each register."""

from nncc_runtime.ops import Routing

from ..kernel import Kernel, Site
from ..portable.capsules import Lanes, routing_kernels
from ..target import Target


class PairedLanes(Lanes):
    """Of each four elements, one register has the first and the third, and the next the other two."""

    name = "paired routing"
    cycles = 0.7

    def slot(self, element: int) -> int:
        return element & ~3 | (0, 2, 1, 3)[element & 3]

    def load(self, pointer: str) -> str:
        even, odd = self._instruction("sxtb16 %0, %1", 1), self._instruction("sxtb16 %0, %1, ror #8", 1)
        return "\n".join(
            f"const int32_t w{k} = {self._word(pointer, k)}, u{2 * k} = {even}(w{k}), u{2 * k + 1} = {odd}(w{k});"
            for k in range(self.size // 4)
        )

    def hold(self, pointer: str) -> str:
        return "\n".join(f"const int32_t v{k} = {self._word(pointer, k)};" for k in range(self.size // 2))

    def dot(self, other: str = "v") -> str:
        total = f"{self._instruction('smuad %0, %1, %2', 2)}(u0, {other}0)"
        for k in range(1, self.size // 2):
            total = f"{self._instruction('smlad %0, %1, %2, %3', 3)}(u{k}, {other}{k}, {total})"
        return total

    def add_scaled(self, total: str, element: int, coefficient: str) -> str:
        register, half = divmod(self.slot(element), 2)
        multiply = self._instruction(f"smla{'bt'[half]}b %0, %1, %2, %3", 3)
        return f"{total} = {multiply}(u{register}, {coefficient}, {total});"

    def _word(self, pointer: str, index: int) -> str:
        kind = f"{self.unit.prefix}_any_word"
        self.unit.declare(f"typedef int32_t __attribute__((aligned(1), may_alias)) {kind};\n")
        return f"((const {kind} *){pointer})[{index}]"

    def _instruction(self, text: str, operands: int) -> str:
        names = "abc"[:operands]
        inputs = ", ".join(f'"r"({name})' for name in names)
        body = f'int32_t result;\n__asm__("{text}" : "=r"(result) : {inputs});\nreturn result;'
        parameters = ", ".join(f"int32_t {name}" for name in names)
        return self.unit.routine(
            text.split()[0], parameters, body, returns="int32_t", qualifier=self.unit.macro("INLINE")
        )


def kernels(site: Site, target: Target) -> list[Kernel]:
    assert isinstance(site.op, Routing)
    layout = site.inputs[0].layout
    pairs_up = site.op.is_integer and layout.shape[3] % 4 == 0 and layout.strides[3] == 1
    return routing_kernels(site, target, PairedLanes) if pairs_up else []
