"""Plants one fault at a time in the hardware's source, and counts how many the tests catch.

    python -m tests.hw.mutation [COUNT [NUMBER...]]

Every operator, constant and condition inside a function of the core or the SoC is a site. The
sites are shuffled by `SEED` and taken in that order. A mutant that does not build does not count,
nor does one whose Verilog is the original's in every design. NUMBERs pick single mutants.
"""

import ast
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from systoflow_sim.cache import cache_folder, digest, fill_once

SEED = 2026
COUNT = 60
ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "hw" / "systoflow_hw"
# The rest of soc/ is the host's codec, the chip's data and the FPGA's primitives: no logic.
SOC = ("bridge", "framing", "sdram", "sdram_port", "system", "uart")
FILES = sorted([*SOURCE.glob("core/*.py"), *(SOURCE / "soc" / f"{name}.py" for name in SOC)])

# The tests that face a mutant, the quickest to object first, each with the files that hold it.
_COMMON = "programs.py benches/designs.py benches/ports.py"
_BENCH, _PROGRAMS = "tests/hw/test_benches.py", "tests/hw/test_programs.py"
TESTS = {
    "core": {
        f"{_BENCH}::test_core[programs]": "benches/system.py benches/programs.py",
        f"{_BENCH}::test_core[faults]": "benches/system.py benches/faults.py",
        f"{_PROGRAMS} -k 4x8": "test_programs.py",
        f"{_BENCH}::test_blocks": "benches/*_blocks.py",
        f"{_PROGRAMS} -k 2x2": "test_programs.py",
        "tests/sim/board/test_timing.py": "../sim/board/test_timing.py",
    },
    "soc": {
        f"{_BENCH}::test_soc": "benches/soc.py",
        "tests/hw/soc/test_sdram_port.py": "soc/test_sdram_port.py",
        "tests/sim/board/test_circuit.py": "../sim/board/test_circuit.py",
        "tests/sim/board/test_timing.py": "../sim/board/test_timing.py",
    },
}
# Failures that say nothing of the circuit.
_NO_VERDICT = re.compile(r"ImportError|SyntaxError|BuildError|pytest-timeout\.")
DESIGNS = {"core": ("tall", "wide", "smallest"), "soc": ("soc",)}

SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.LShift: ast.RShift,
    ast.RShift: ast.LShift,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}
# Assertions and errors are no part of the circuit. Declarations are left alone too, since a
# register that is wider than it need be is no fault.
_SPARED_CALLS = {"insist", "Assert", "Signal", "In", "Out", "StructLayout", "range", "ValueError"}
_SPARED_FUNCTIONS = {"__init__", "_keeps_to_page"}


class Mutant(NamedTuple):
    file: Path
    node: ast.expr
    replacement: str

    def __str__(self):
        place = f"{self.file.relative_to(SOURCE)}:{self.node.lineno}"
        return f"{place}: {ast.unparse(self.node)}  ->  {self.replacement}"

    @property
    def key(self):
        """How the plan names it: by text, which outlasts line numbers."""
        return self.file.name, ast.unparse(self.node).replace("|", "¦")

    def source(self):
        lines, node = self.file.read_bytes().splitlines(keepends=True), self.node
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(
            lines[node.end_lineno :]
        )
        return before + f"({self.replacement})".encode() + after


def called(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", ""))


def faults_at(node):
    """Each expression that this node offers for a fault, and what takes its place."""
    match node:
        case ast.BinOp(left, op, right) if type(op) in SWAPS:
            yield node, ast.unparse(ast.BinOp(left, SWAPS[type(op)](), right))
        case ast.Compare(left, [op], rest) if type(op) in SWAPS:
            yield node, ast.unparse(ast.Compare(left, [SWAPS[type(op)]()], rest))
        case ast.UnaryOp(ast.Invert(), operand):
            yield node, ast.unparse(operand)
        case ast.Constant(value) if type(value) is int:
            yield node, str(value ^ 1)
        case ast.Call(args=[condition, *_]) if called(node) in ("If", "Elif", "Mux", "gated"):
            yield condition, f"({ast.unparse(condition)}) == 0"


def sites(node, *, in_function=False):
    name = getattr(node, "name", None)
    if called(node) in _SPARED_CALLS or name in _SPARED_FUNCTIONS:
        return
    if in_function:
        yield from faults_at(node)
    is_function = isinstance(node, ast.FunctionDef)
    for child in node.body if is_function else ast.iter_child_nodes(node):
        yield from sites(child, in_function=in_function or is_function)


def all_mutants():
    mutants = [Mutant(f, *site) for f in FILES for site in sites(ast.parse(f.read_bytes()))]
    random.Random(SEED).shuffle(mutants)
    return mutants


def python(*arguments, hardware=SOURCE):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(hardware.parent), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )


def remembered(work, hardware, *inputs):
    """A step takes many seconds, so its answer is kept for the same hardware and tests."""
    circuits = [*hardware.glob("*.py"), *hardware.glob("core/*.py"), *hardware.glob("soc/*.py")]
    key = digest(*(path.read_bytes() for path in sorted(circuits)), *inputs)
    folder = fill_once(
        cache_folder() / "mutants" / key, lambda f: (f / "answer").write_text(work())
    )
    return (folder / "answer").read_text()


def simulator(hardware, design):
    """The name of a design's build, which follows from its Verilog; empty if it does not build."""

    def build():
        done = python("-m", "tests.hw.benches.running", design, hardware=hardware)
        if done.returncode < 0:
            raise RuntimeError(f"the build was ended by signal {-done.returncode}")
        return done.stdout

    return remembered(build, hardware, design)


def first_failure(hardware, part):
    """The name of the first test that objects to this hardware, or None."""
    for tests, files in TESTS[part].items():

        def run(tests=tests):
            options = ("-xq", "--tb=line", "-p", "no:cacheprovider")
            done = python("-m", "pytest", *options, *tests.split(), hardware=hardware)
            unbuilt = "Command failed" in done.stdout and "cocotb.regression" not in done.stdout
            if done.returncode not in (0, 1) or unbuilt or _NO_VERDICT.search(done.stdout):
                raise RuntimeError(f"the tests did not run:\n{done.stdout}{done.stderr}")
            return "".join(re.findall(r"^(?:FAILED|ERROR) \S+::(\S+)", done.stdout, re.MULTILINE))

        patterns = f"{_COMMON} {files}".split()
        paths = [
            path for pattern in patterns for path in sorted(Path(__file__).parent.glob(pattern))
        ]
        if failure := remembered(run, hardware, tests, *(path.read_bytes() for path in paths)):
            return failure
    return None


def trial(mutant):
    """What becomes of a mutant."""
    part = mutant.file.parent.name
    with tempfile.TemporaryDirectory() as folder:
        hardware = shutil.copytree(SOURCE, Path(folder, SOURCE.name))
        (hardware / mutant.file.relative_to(SOURCE)).write_bytes(mutant.source())
        for design in DESIGNS[part]:
            if not (built := simulator(hardware, design)):
                return "does not build"
            if built != simulator(SOURCE, design):
                failure = first_failure(hardware, part)
                return f"caught by {failure}" if failure else "SURVIVED"
        return "same Verilog"


def run(count=COUNT, jobs=2):
    """The number of mutants caught, and those that survived, of the first `count` that count."""
    for part in TESTS:
        if failure := first_failure(SOURCE, part):
            raise RuntimeError(f"{failure} fails with no fault planted")
    waiting, caught, survivors = list(enumerate(all_mutants())), 0, []
    with ThreadPoolExecutor(jobs) as pool:
        while due := count - caught - len(survivors):
            batch, waiting = waiting[:due], waiting[due:]
            verdicts = pool.map(trial, [mutant for _, mutant in batch])
            for (number, mutant), verdict in zip(batch, verdicts, strict=True):
                print(f"{number:3} {mutant}\n      {verdict}", flush=True)
                caught += verdict.startswith("caught")
                survivors += [mutant] * (verdict == "SURVIVED")
    return caught, survivors


if __name__ == "__main__":
    count, *numbers = [int(argument) for argument in sys.argv[1:]] or [COUNT]
    for number in numbers:
        print(all_mutants()[number], trial(all_mutants()[number]), sep="\n      ")
    if not numbers:
        caught, survivors = run(count)
        print(f"caught {caught} of {count}")
