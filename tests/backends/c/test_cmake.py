"""An export's CMakeLists.txt, inside a user's project and inside stand-ins for two RTOSes."""

import json
import re

import pytest
import torch
from torch import nn

import tinsmith
from tests.support.stateful import running_total
from tests.support.tools import require_program
from tinsmith.toolchain import process

MAIN = """
#include "{name}.h"
#include <stdio.h>
static _Alignas({NAME}_ARENA_ALIGN) unsigned char arena[{NAME}_ARENA_BYTES];
int main(void) {{
    if ({name}_self_test(arena)) return 1;
    for (unsigned i = 0; i < {NAME}_INPUT_0_BYTES; ++i) ((char *){name}_input_0(arena))[i] = 0;
    return {name}_run(arena) || printf("%f", *(const float *){name}_output_0(arena)) < 0;
}}
"""
# As in ESP-IDF, the file is first read as a script, in which no target can be made.
ESP_IDF = """
file(WRITE early.cmake "
  macro(idf_component_register)
    return()
  endmacro()
  set(COMPONENT_DIR \\"${CMAKE_SOURCE_DIR}/my net\\")
  include(\\"\\${COMPONENT_DIR}/CMakeLists.txt\\")")
execute_process(COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/early.cmake
  COMMAND_ERROR_IS_FATAL ANY)
enable_language(ASM)
set(COMPONENT_DIR "${CMAKE_SOURCE_DIR}/my net")
function(idf_component_register)
  cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  add_library(component STATIC ${given_SRCS})
  target_include_directories(component PUBLIC ${given_INCLUDE_DIRS})
endfunction()
"""
ZEPHYR = """
enable_language(ASM)
add_compile_definitions(KERNEL)
macro(zephyr_library_named name)
  add_library(${name} STATIC)
  add_library(component ALIAS ${name})
  set(current ${name})
endmacro()
function(zephyr_library_sources)
  target_sources(${current} PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories)
  target_include_directories(${current} PUBLIC ${ARGN})
endfunction()
"""


def linear(width, bias, precision="float32"):
    model = nn.Linear(width, width).eval()
    nn.init.constant_(model.bias, bias)
    return tinsmith.compile(model, (torch.randn(1, width),), "portable", precision, verify=False)


def configure(folder, *options, name="net", library="net", before="", main=None):
    require_program("cmake")
    (folder / "main.c").write_text(main or MAIN.format(name=name, NAME=name.upper()))
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.20)\nproject(application C)\n{before}\n"
        'add_subdirectory("my net")\nadd_executable(application main.c)\n'
        f"target_link_libraries(application {library})\n"
    )
    settings = [f"-D{name.upper()}_SELF_TEST=ON", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", *options]
    process.run(["cmake", "-B", "build", *settings], folder=folder)


def build_and_run(folder):
    process.run(["cmake", "--build", "build"], folder=folder)
    return process.run([folder / "build/application"], check=False)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_float_self_test_notices_a_wrong_output(precision, tmp_path):
    linear(5, 1, precision).export(tmp_path / "my net", "net")
    configure(tmp_path, "-DCMAKE_C_FLAGS=-Ofast")
    assert build_and_run(tmp_path).status == 0
    source = tmp_path / "my net/net_self_test.c"
    source.write_text(re.sub(r"(output_0\[\] = \{\s*)[^,]+", r"\g<1>99", source.read_text()))
    assert build_and_run(tmp_path).status == 1


def test_a_new_export_reaches_the_program(tmp_path):
    """The weights grow from an array to a binary file, and then only that file's bytes change."""
    for width, bias in ((4, 1), (520, 2), (520, 3)):
        linear(width, bias).export(tmp_path / "my net", "net")
        if width == 4:
            configure(tmp_path)
        assert float(build_and_run(tmp_path).stdout) == bias


def test_the_users_choice_of_optimization_holds(tmp_path):
    linear(4, 1).export(tmp_path / "my net", "net")
    for build_type, flags, expected in (
        ("", "", ["-O2"]),
        ("Debug", "", []),
        ("MinSizeRel", "", ["-Os"]),
        ("", "-O1", ["-O1"]),
    ):
        configure(tmp_path, f"-DCMAKE_BUILD_TYPE={build_type}", f"-DCMAKE_C_FLAGS={flags}")
        commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
        (command,) = (entry["command"] for entry in commands if entry["file"].endswith("/net.c"))
        assert re.findall(r"(?<= )-O\w+", command) == expected


@pytest.mark.parametrize(
    ("name", "stand_in"), [("net", ESP_IDF), ("kernel", ZEPHYR)], ids=["esp-idf", "zephyr"]
)
def test_an_rtos_takes_the_folder(name, stand_in, tmp_path):
    linear(520, 2).export(tmp_path / "my net", name)
    before = f"{stand_in}\nadd_library(kernel INTERFACE)"
    configure(tmp_path, name=name, library="component m", before=before)
    assert float(build_and_run(tmp_path).stdout) == 2


@pytest.mark.parametrize(
    ("name", "before", "library"),
    [
        ("test", "", "test"),
        ("test", "enable_testing()", "test_model"),
        ("all", "", "all_model"),
        ("m", "", "m_model"),
    ],
)
def test_a_model_may_have_a_name_that_cmake_keeps(name, before, library, tmp_path):
    linear(4, 1).export(tmp_path / "my net", name)
    configure(tmp_path, name=name, library=library, before=before)
    assert build_and_run(tmp_path).status == 0


THREADED = """
#include <string.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGN) unsigned char one[NET_ARENA_BYTES], many[NET_ARENA_BYTES];
int main(void) {
    net_pool *pool = net_pool_create();
    int wrong = net_self_test(one) || net_self_test(many);
    for (int step = 0; step < 50; ++step) {
        for (int i = 0; i < 520; ++i)
            net_forward_input_0(one)[i] = net_forward_input_0(many)[i] = step;
        wrong |= net_forward_run(one) | net_forward_run_parallel(many, net_pool_for, pool);
        wrong |= memcmp(net_forward_output_0(one), net_forward_output_0(many), 4 * 520);
    }
    net_pool_destroy(pool);
    return wrong != 0;
}
"""


def test_a_shared_library_runs_on_its_own_pool_of_threads(tmp_path):
    running_total().export(tmp_path / "my net", "net")
    assert "parallel_for(context" in (tmp_path / "my net/net.c").read_text()
    configure(tmp_path, "-DNET_SHARED=ON", "-DCMAKE_C_VISIBILITY_PRESET=hidden", main=THREADED)
    assert build_and_run(tmp_path).status == 0
    assert (tmp_path / "build/my net/libnet.so").exists()
