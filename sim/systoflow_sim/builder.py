"""Verilates a design with its C++ harness into a shared library, and keeps it in the cache.

A library is kept by its Verilog, so an edit that leaves the circuit as it was compiles nothing.
"""

import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from systoflow_sim.cache import cache_folder, digest, fill_once
from systoflow_sim.toolchain import notice, require_toolchain
from systoflow_sim.workshop import open_workshop

LINT_FLAGS = ("-Wno-WIDTH", "-Wno-CASEINCOMPLETE", "-Wno-fatal")  # For Amaranth's Verilog.
SPEED_FLAGS = ("-O3", "--x-assign", "fast", "--x-initial", "fast", "--output-split-cfuncs", "300")
# Flat Verilog is in order already, and long functions let the compiler use vectors on its array.
FLAT_FLAGS = ("--output-split-cfuncs", "2000", "-fno-split", "-fno-reorder")
_NATIVE = "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native"
# Verilator's own library, OPT_GLOBAL, runs in every cycle too. More than -O1 only slows the build.
MAKE_FLAGS = (f"OPT_FAST=-O2 {_NATIVE}", "OPT_GLOBAL=-O1", "VM_PARALLEL_BUILDS=0")
# Several libraries live in one process, each with a Verilator runtime that must stay its own.
_LIBRARY_FLAGS = ("--cc", "--exe", "-CFLAGS", "-fPIC -fvisibility=hidden", "-LDFLAGS", "-shared")
_STATIC_FLAGS = ("-LDFLAGS", "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -s")
_LIBRARY = "simulator.so"


def build_library(
    name: str,
    top: str,
    sources: Mapping[str, str],
    *,
    flags: Sequence[str] = (),
    waveforms: bool = False,
) -> Path:
    """A library for ctypes, built unless the cache has it.

    `sources` gives the text of each Verilog, C++ and header file by its name. The harness includes
    "Vtop.h", and marks what it exports with `SIM_EXPORT`. `flags` go to Verilator. With
    `waveforms`, VM_TRACE is 1 and the model can write FST files.
    """
    arguments = [
        *("--top-module", top, "--prefix", "Vtop", "-o", _LIBRARY),
        *LINT_FLAGS,
        *SPEED_FLAGS,
        *_LIBRARY_FLAGS,
        *(_STATIC_FLAGS if platform.system() == "Linux" else ()),
        *("-CFLAGS", "-std=gnu++17 -include ../export.h"),  # Clang before 16 assumes C++14.
        *flags,
        *(file for file in sources if not file.endswith(".h")),
    ]
    files = {
        **sources,
        "export.h": '#define SIM_EXPORT extern "C" __attribute__((visibility("default")))\n',
    }
    key = digest(repr((arguments, MAKE_FLAGS, waveforms, _processor())), *files, *files.values())

    def build(folder: Path) -> None:
        toolchain = require_toolchain()
        notice(f"building the simulator {name} (once; it is kept in {folder.parent})")
        extra = toolchain.waveform_flags() if waveforms else []
        jobs = f"-j{min(os.cpu_count() or 1, 4)}"
        commands = (
            [str(toolchain.verilator), *arguments, *extra],
            ["make", "-C", "obj_dir", "-f", "Vtop.mk", jobs, *MAKE_FLAGS],
        )
        with open_workshop() as workshop:
            workshop.write(files)
            for command in commands:
                program = Path(command[0]).name
                workshop.run(program, command, toolchain.environment(), folder / "build.log")
            shutil.move(workshop.folder / "obj_dir" / _LIBRARY, folder / _LIBRARY)

    return fill_once(cache_folder() / "simulators" / f"{name}-{key}", build) / _LIBRARY


@cache
def _processor() -> str:
    """Whatever the compiler's `native` may depend on. A home folder can serve many machines."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = [platform.processor()]
    else:
        lines = [line for line in lines if line.startswith(("model name", "flags", "Features"))]
    return " ".join([platform.system(), platform.machine(), *platform.libc_ver(), *lines[:2]])
