"""Arduino's own builder builds its project. For the others, these tests stand in for the system's build files."""

import configparser
from pathlib import Path

import pytest

import nncc
from support.nets import small_model
from support.programs import STRICT, run, tool

ARDUINO_H = """
#include <stdio.h>
#include <stdlib.h>
struct {
    void begin(long) {}
    void print(const char *text) { fputs(text, stdout); }
    void print(unsigned long) {}
    void println(const char *) {}
} Serial;
unsigned long micros() { return 0; }
void delay(int) {}
void setup(), loop();
int main() { setup(); loop(); }
"""


def project(tmp_path, system):
    """Moved away from the rest of the folder, which it must not need."""
    nncc.compile(small_model(), name="kws", project=system).save(tmp_path / "out")
    return (tmp_path / "out" / system).replace(tmp_path / system)


def cmake_build(folder, variable, value):
    run(
        "env",
        f"{variable}={value}",
        tool("cmake"),
        "-S",
        folder,
        "-B",
        folder / "build",
        f"-DCMAKE_C_FLAGS={' '.join(STRICT)}",
    )
    run("cmake", "--build", folder / "build")
    return run(folder / "build" / "app")


def test_arduino(tmp_path):
    builder, libraries = tool("arduino-builder"), project(tmp_path, "arduino")
    share = Path(builder).parent.parent / "share"
    (tmp_path / "build").mkdir()
    output = run(
        *(builder, "-compile", "-fqbn", "arduino:avr:mega:cpu=atmega2560", "-tools", Path(builder).parent),
        *("-hardware", share / "arduino" / "hardware", "-hardware", share / "arduino-builder"),
        *("-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=9"),  # Debian's own core does not build without it.
        *("-libraries", libraries, "-build-path", tmp_path / "build", libraries / "kws/examples/check/check.ino"),
    )
    assert "Sketch uses" in output
    assert list((tmp_path / "build" / "libraries").rglob("kws.c.o"))


def test_platformio(tmp_path):
    folder = project(tmp_path, "platformio")
    settings = configparser.ConfigParser()
    settings.read(folder / "platformio.ini")
    assert settings["env:check"]["framework"] == "arduino"
    (tmp_path / "Arduino.h").write_text(ARDUINO_H)
    library = folder / "lib" / "kws" / "src"
    run("gcc", "-c", library / "kws.c", "-o", tmp_path / "kws.o")
    run(
        tool("g++"), *STRICT, "-I", tmp_path, "-I", library, folder / "src/main.cpp", "kws.o", "-o", "app", cwd=tmp_path
    )
    assert run(tmp_path / "app").startswith("kws: PASS")


def test_zephyr(tmp_path):
    (tmp_path / "ZephyrConfig.cmake").write_text(
        "enable_language(C)\nadd_executable(app)\ntarget_link_libraries(app m)"
    )
    assert cmake_build(project(tmp_path, "zephyr"), "ZEPHYR_BASE", tmp_path) == "kws: PASS\n"


def test_esp_idf(tmp_path):
    (tmp_path / "tools" / "cmake").mkdir(parents=True)
    (tmp_path / "esp_timer.h").write_text("#define esp_timer_get_time() 0\n")
    (tmp_path / "start.c").write_text("void app_main(void);\nint main(void) { app_main(); }\n")
    (tmp_path / "tools" / "cmake" / "project.cmake").write_text("""
        function(idf_component_register)
          cmake_parse_arguments(ARG "" "" "SRCS;INCLUDE_DIRS;PRIV_REQUIRES" ${ARGN})
          get_filename_component(name ${CMAKE_CURRENT_SOURCE_DIR} NAME)
          add_library(${name} ${ARG_SRCS})
          target_include_directories(${name} PUBLIC ${ARG_INCLUDE_DIRS})
          target_link_libraries(${name} PRIVATE ${ARG_PRIV_REQUIRES})
        endfunction()
        macro(project)
          _project(${ARGV} C)
          add_library(esp_timer INTERFACE)
          target_include_directories(esp_timer INTERFACE $ENV{IDF_PATH})
          add_subdirectory(components/kws_model)
          add_subdirectory(main)
          add_executable(app $ENV{IDF_PATH}/start.c)
          target_link_libraries(app main m)
        endmacro()
    """)
    assert cmake_build(project(tmp_path, "esp-idf"), "IDF_PATH", tmp_path) == "kws: PASS in 0 us\n"


def test_an_unknown_system_is_refused():
    with pytest.raises(nncc.NnccError, match=r"--project.*zephyr"):
        nncc.compile(small_model(), project="keil")
