import pytest

from nncc.errors import NnccError
from nncc.runners import run_on_host
from runners.handwritten import words, write_folder


def test_code_for_a_core_is_refused(tmp_path):
    with pytest.raises(NnccError, match=r"cortex-m4.*--on emulator"):
        run_on_host(write_folder(tmp_path, "", core="cortex-m4"), words(0))


def test_a_sanitizer_report_reaches_the_error(tmp_path):
    folder = write_folder(tmp_path, "((volatile char *)arena)[sizeof *arena + *x] = 1;")
    with pytest.raises(NnccError, match="buffer-overflow"):
        run_on_host(folder, words(0), flags=["-O1", "-fsanitize=address"])


def test_cc_may_carry_options(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc '-DANSWER=40 + 2'")
    assert run_on_host(write_folder(tmp_path, "*y = ANSWER;"), words(0)).outputs["y"].item() == 42


def test_zig_builds_when_there_is_no_compiler(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_on_host(write_folder(tmp_path, "*y = __clang__;"), words(0)).outputs["y"].item() == 1


def test_a_missing_compiler_is_named(tmp_path):
    with pytest.raises(NnccError, match="Cannot start the C compiler no-such-cc"):
        run_on_host(write_folder(tmp_path, ""), words(0), compiler="no-such-cc")
