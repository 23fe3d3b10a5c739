"""Runs nncc's commands, and other programs."""

import shutil
import subprocess

import pytest
from click.testing import CliRunner

from nncc.cli import main

STRICT = ("-Wall", "-Wextra", "-Werror")


def nncc_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def nncc_output(*arguments, status=0):
    result = nncc_command(*arguments)
    assert result.exit_code == status, result.output
    return result.output


def tool(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def run(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
