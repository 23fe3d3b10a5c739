"""Writes the output folder: all of it or none of it, and over nothing that nncc did not write."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ..errors import NnccError

MANIFEST = "report.json"
"""Its key "files" lists what nncc wrote."""


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        earlier = _earlier_files(folder)
        for path in files:
            target = folder / path
            if path not in earlier and (target.exists() or target.is_symlink()):
                raise NnccError(
                    f"{target} exists, and nncc did not write it. Move it, or choose another folder with -o."
                )
        _swap(folder, files, earlier)
    except OSError as error:
        raise NnccError(f"cannot write {folder}: {error.strerror}. Choose another folder with -o.") from error


def _earlier_files(folder: Path) -> set[str]:
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {
            path
            for path in listed
            if (folder / path).resolve().is_relative_to(folder.resolve()) and (folder / path).is_file()
        }
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()


def _swap(folder: Path, files: Mapping[str, bytes], earlier: set[str]) -> None:
    """Writing, which can fill the disk, comes first. Only renames follow, and an interruption undoes them."""
    with ExitStack() as undo:

        def make(directory: Path) -> None:
            if not directory.is_dir():
                make(directory.parent)
                directory.mkdir()
                undo.callback(directory.rmdir)

        def move(source: Path, destination: Path) -> None:
            undo.callback(lambda: destination.exists() and not source.exists() and destination.replace(source))
            source.replace(destination)

        make(folder)
        staging = Path(tempfile.mkdtemp(prefix=".nncc-", dir=folder))
        undo.callback(shutil.rmtree, staging)
        for index, content in enumerate(files.values()):
            (staging / f"new{index}").write_bytes(content)
        for index, path in enumerate(earlier):
            move(folder / path, staging / f"old{index}")
        for index, path in enumerate(files):
            make((folder / path).parent)
            move(staging / f"new{index}", folder / path)
        undo.pop_all()
    shutil.rmtree(staging)

    for directory in sorted({parent for path in earlier for parent in Path(path).parents[:-1]}, reverse=True):
        # Python trusts its cache if a source keeps its size and its second.
        shutil.rmtree(folder / directory / "__pycache__", ignore_errors=True)
        with suppress(OSError):
            (folder / directory).rmdir()
