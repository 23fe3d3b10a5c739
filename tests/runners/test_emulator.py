import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncc.errors import NnccError
from nncc.runners import run_on_emulator
from runners.handwritten import naked, words, write_folder

# Runs of instructions, with their cycles when neither neighbour is a load or a store.
TIMED = {
    "smlad r2, r2, r2, r2": 1,
    "ldr r2, [r0]": 2,
    "ldr r2, [r0]; ldrsb r3, [r0]; ldrh r2, [r0]": 4,
    "str r2, [r0, #-4]; ldr r2, [r0]": 2,
    "ldrd r2, r3, [r0]": 3,
    "push {r4-r7}; pop {r4-r7}": 10,
    "vpush {d8-d9}; vpop {s16-s19}": 10,
    "cmp r0, r0; it eq; ldreq r2, [r0]": 4,
    "cmp r0, r0; bne 2f; nop; 2:": 3,
    "cmp r0, r0; beq 2f; nop; 2:": 4,
    "vmov r2, s0; vmov r2, r3, d0": 3,
    "sdiv r2, r2, r0": 7,
    "vfma.f32 s0, s1, s2; vmla.f32 s0, s1, s2; vmul.f32 s0, s1, s2": 7,
    "vsqrt.f32 s0, s1; vdiv.f32 s0, s1, s2": 28,
}
LOOP_CYCLES = 4  # subtract, and a taken branch


def cycles_per_turn(folder, *instructions):
    """The cycles of one more turn of a loop, once the cache has seen it."""
    kernel = naked("kernel", "ldr r1, [r0]", ".balign 16", "1:", *instructions, "subs r1, #1", "bne.w 1b", "bx lr")
    write_folder(folder, "kernel(x);", prelude=kernel, core="cortex-m4")
    short, long = (run_on_emulator(folder, words(turns)).profile.cycles for turns in (2, 3))
    return long - short


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.permutations(list(TIMED)), st.lists(st.sampled_from(list(TIMED)), max_size=20))
def test_instructions_cost_what_the_model_says(tmp_path_factory, each_once, repeats):
    runs = each_once + repeats
    cycles = cycles_per_turn(tmp_path_factory.mktemp("timed"), *(f"{run}; nop" for run in runs))
    assert cycles == sum(TIMED[run] + 1 for run in runs) + LOOP_CYCLES


@pytest.mark.parametrize(("lines", "misses"), [(64, 0), (65, 65)])
def test_a_loop_larger_than_the_cache_misses_every_line(tmp_path, lines, misses):
    nops = (16 * lines - 6) // 2
    assert cycles_per_turn(tmp_path, f".rept {nops}", "nop", ".endr") == nops + LOOP_CYCLES + 5 * misses


@pytest.mark.parametrize("compiler", [None, "clang"])
def test_the_innermost_layer_is_charged(tmp_path, compiler):
    body = """
        NET_LAYER_BEGIN(0);
        for (int32_t turn = *x; turn > 0; turn--) { NET_LAYER_BEGIN(2); spin(x); NET_LAYER_END(2); }
        spin(x);
        NET_LAYER_END(0);
    """
    spin = naked("spin", "movw r1, #5000", "1: subs r1, #1", "bne 1b", "bx lr")
    folder = write_folder(tmp_path, body, prelude=spin, layers=["outer", "unused", "inner"])
    profile = run_on_emulator(folder, words(2, 4), compiler=compiler).profile
    assert [layer.name for layer in profile.layers] == ["outer", "unused", "inner"]
    assert [layer.instructions for layer in profile.layers] == pytest.approx([10_000, 0, 30_000], rel=0.005)
    assert [layer.cycles for layer in profile.layers] == pytest.approx([20_000, 0, 60_000], rel=0.005)
    assert 0 < profile.cycles - sum(layer.cycles for layer in profile.layers) < 50


@pytest.mark.parametrize("compiler", [None, "clang"])
def test_marks_cost_no_instruction_and_no_flash(tmp_path, compiler):
    def figures(body):
        folder = write_folder(tmp_path, body, layers=["only"])
        profile = run_on_emulator(folder, words(0), compiler=compiler).profile
        return profile.instructions, profile.flash_bytes

    assert figures("NET_LAYER_BEGIN(0); NET_LAYER_END(0);") == figures("")


@pytest.mark.parametrize("compiler", [None, "clang"])
def test_memory_figures(tmp_path, compiler):
    prelude = "const char table[3000] = {1, 2}, unreached[5000] = {3}; volatile int seen[10], given[5] = {40};"
    body = "volatile char local[400]; local[*x] = table[*x]; *y = seen[*x] + given[0] + local[1];"
    run = run_on_emulator(write_folder(tmp_path, body, prelude=prelude), words(1), compiler=compiler)
    assert run.outputs["y"].item() == 42
    assert 3020 < run.profile.flash_bytes < 3120
    assert run.profile.static_ram_bytes == 60
    assert 400 <= run.profile.stack_bytes < 440


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("((volatile char *)arena)[sizeof *arena + *x] = 1;", "outside the arena: at offset 28 of 28 bytes"),
        ("((volatile char *)arena)[*x - 1] = 1;", "outside the arena: at offset -1 "),
        ("static const int fixed[2] = {1}; *(volatile int *)&fixed[*x] = 2;", "write-protected"),
        ("NET_LAYER_BEGIN(0); for (;;) {}", r"net_run \(layer 'only'\): it had not returned after 10,000 instr"),
        ('__asm__("udf #0");', "failed in net_run"),
        ('__asm__(".inst.w 0xee300b00");', "failed in net_run"),  # a double-precision add
        ('__asm__("wfi");', "halted"),
        ('__asm__("1: push {r0-r7}; sub sp, #2048; b 1b");', "overflowed a stack"),
        ("NET_LAYER_END(0);", "do not pair up"),
        ("NET_LAYER_BEGIN(1);", "layer 1, which report.json lacks"),
    ],
)
def test_faults_are_reported(tmp_path, body, message):
    with pytest.raises(NnccError, match=message):
        run_on_emulator(write_folder(tmp_path, body, layers=["only"]), words(0), instruction_limit=10_000)


def test_an_unknown_core_or_compiler_is_refused(tmp_path):
    with pytest.raises(NnccError, match="no z80"):
        run_on_emulator(write_folder(tmp_path, "", core="z80"), words(0))
    with pytest.raises(NnccError, match="not 'tcc'"):
        run_on_emulator(write_folder(tmp_path, ""), words(0), compiler="tcc")


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "unicorn", None)
    with pytest.raises(NnccError, match=r"needs unicorn.*`emulate` extra"):
        run_on_emulator(write_folder(tmp_path, ""), words(0))


@pytest.mark.parametrize(
    "access",
    ["ldrd r2, r3, [ip, #4]", "strd r2, r3, [ip], #8", "ldm ip, {r2, r3}", "stmdb ip!, {r2, r3}", "vldr s0, [ip]"],
)
def test_a_wide_access_must_be_aligned(tmp_path, access):
    kernel = naked("kernel", "ldr r1, [r0]", "add ip, r0, r1", access, "bx lr")
    folder = write_folder(tmp_path, "kernel(x);", prelude=kernel)
    run_on_emulator(folder, words(0))
    with pytest.raises(NnccError, match=r"failed in kernel: .* not aligned"):
        run_on_emulator(folder, words(2))


@pytest.mark.parametrize("base", [f"r{number}" for number in range(1, 13)] + ["lr"])
def test_alignment_is_checked_through_every_register(tmp_path, base):
    kernel = naked("kernel", f"add {base}, r0, #1", f"vldr s0, [{base}]", "b .")
    with pytest.raises(NnccError, match="not aligned"):
        run_on_emulator(write_folder(tmp_path, "kernel(x);", prelude=kernel), words(0))


def test_single_and_skipped_accesses_need_no_alignment(tmp_path):
    skipped = ["cmp r0, r0", "ite ne", "ldrdne r2, r3, [r1]", "addeq r2, #1"]
    kernel = naked("kernel", "adds r1, r0, #1", "ldr r2, [r1]", *skipped, "str r2, [r0, #8]", "bx lr")
    folder = write_folder(tmp_path, "x[1] = 0; kernel(x);", prelude=kernel)
    assert run_on_emulator(folder, words(0x500)).outputs["y"].item() == 6
