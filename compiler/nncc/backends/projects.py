"""What builds the C: a CMake library with an example, and a project for a firmware system."""

import posixpath
from collections.abc import Mapping
from typing import Any

from ..options import Project
from ..planner import Plan
from .self_check import self_check
from .templating import render
from .trial import Trial

# Names that CMake keeps for its own targets, and those of the C libraries.
_TAKEN_TARGETS = "all all_build c clean edit_cache help install m package package_source rebuild_cache run_tests test"

_CMAKE = {"CMakeLists.txt": "library.cmake", "example/main.c": "example.c"}
_TEMPLATES: dict[Project, dict[str, str]] = {
    "zephyr": {"CMakeLists.txt": "project.cmake", "prj.conf": "prj.conf", "src/main.c": "../example.c"},
    "arduino": {"{name}/library.properties": "library.properties", "{name}/examples/check/check.ino": "sketch.cpp"},
    "platformio": {"platformio.ini": "platformio.ini", "src/main.cpp": "../arduino/sketch.cpp"},
    "esp-idf": {
        "CMakeLists.txt": "project.cmake",
        "sdkconfig.defaults": "sdkconfig.defaults",
        "main/CMakeLists.txt": "main.cmake",
        "main/main.c": "main.c",
        "components/{name}_model/CMakeLists.txt": "component.cmake",
    },
}
_MODEL_FOLDERS: dict[Project, str] = {
    "zephyr": "model",
    "arduino": "{name}/src",
    "platformio": "lib/{name}/src",
    "esp-idf": "components/{name}_model",
}


def project_files(
    plan: Plan, trial: Trial, report: Mapping[str, Any], c_files: Mapping[str, bytes], project: Project | None
) -> dict[str, bytes]:
    """A project lies in a folder named after its system, with its own copy of the C, so that it can be moved."""
    name = report["name"]
    values = {
        "name": name,
        "NAME": name.upper(),
        "report": report,
        "library": f"{name}_model" if name.lower() in _TAKEN_TARGETS.split() else name,
        "sources": [path for path in c_files if path.endswith(".c") and "/" not in path],
        "self_check": self_check(plan.program, name, trial),
    }
    files = {path: render(template, **values) for path, template in _CMAKE.items()}
    if project:
        for path, template in _TEMPLATES[project].items():
            files[f"{project}/{path.format(name=name)}"] = render(posixpath.normpath(f"{project}/{template}"), **values)
        folder = f"{project}/{_MODEL_FOLDERS[project].format(name=name)}"
        files |= {f"{folder}/{path}": content for path, content in c_files.items()}
    return files
