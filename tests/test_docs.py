"""Runs what the manual shows. A page's blocks run in order, in a fresh folder that holds `models/`.

Blocks marked `sh` or `python` run, without the lines that install, test or measure nncc itself. A block marked
`title="FILE"` is saved as that file. To show a command without running it, mark its block `text`.
"""

import os
import re
import sys
from pathlib import Path

import click
import pytest

from nncc.cli import main
from nncc_targets import built_in_targets
from nncc_targets.settings import as_table
from support.programs import run, tool

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
UPKEEP = re.compile(r"(apt-get|git|pip|pytest|ruff|mypy|\.ci/run|source|\.|python3? (-m venv|benchmarks/\S+))(\s|$)")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path, models):
    (tmp_path / "models").symlink_to(models)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = ""
    for language, title, code in BLOCK.findall(text_of(page)):
        assert language or not re.search("^nncc ", code, re.MULTILINE), f"mark this block sh or text:\n{code}"
        if title:
            (tmp_path / title).write_text(code, encoding="utf-8")
        elif language == "python":
            script += code
        elif language == "sh":
            lines = [line for line in re.split("\n| && ", code.replace("\\\n", "")) if not UPKEEP.match(line)]
            for program in re.findall(r"^(arm-none-eabi-gcc|cmake) ", code, re.MULTILINE):
                tool(program)
            run("sh", "-exc", "\n".join(lines), cwd=tmp_path, env=os.environ | {"PATH": path})
    run(sys.executable, "-c", script, cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall("^#+ (.*)", text_of(target), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    links = re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", BLOCK.sub("", text_of(page)))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_every_command_and_option_is_documented():
    options = [x for name in ("compile", "run", "verify") for x in main.commands[name].params]
    words = [
        *(f"`nncc {name}" for name in main.commands),
        *(x.opts[-1] for x in options if isinstance(x, click.Option)),
    ]
    assert [word for word in words if word not in text_of("docs/commands.md")] == []


def test_every_target_and_key_is_documented():
    keys = {key for x in built_in_targets().values() for key in (x.name, *as_table(x), *as_table(x.costs))}
    assert sorted(key for key in keys if not re.search(rf"`\[?{key}\]?`", text_of("docs/targets.md"))) == []
