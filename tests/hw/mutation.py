"""Plants faults in the hardware's source, and counts how many the tests catch.

    python -m tests.hw.mutation [COUNT [NUMBER...]]

Every operator, constant and condition in the logic of the core or the SoC is a site, unless its
value is Python's own, and no signal. The sites are shuffled by `SEED`. The sample is the first
COUNT, and the first of each file that those leave out. All go into one copy of the source, each
behind a switch, so a design is built once and a mutant costs only a run of its tests. NUMBERs pick
single mutants of the sample.
"""

import ast
import copy
import os
import random
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from systoflow_sim.cache import cache_folder, digest, fill_once

SEED = 2026
COUNT = 60
HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SOURCE = ROOT / "hw" / "systoflow_hw"
# The rest of soc/ is the host's codec, the chip's data and the FPGA's primitives: no logic.
SOC = ("bridge", "framing", "sdram", "sdram_port", "system", "uart")
FILES = sorted([*SOURCE.glob("core/**/*.py"), *(SOURCE / "soc" / f"{name}.py" for name in SOC)])

_BENCH = "tests/hw/test_benches.py"
_SMALL_CORES = "4x8 or 2x2 or queue_can or register_can or long_runs or bad_program or too_many"
_QUICK = ("tests/hw/test_programs.py", "-k", f"not ({_SMALL_CORES} or long-)")
_SLOW = (
    (f"{_BENCH}::test_core[faults]",),
    (f"{_BENCH}::test_core[programs]",),
    ("tests/hw/test_programs.py", "-k", f"{_SMALL_CORES} or long-0"),
)
_BOARD = (*(f"tests/sim/board/test_{x}.py" for x in ("circuit", "timing")), "-m", "not acceptance")
_UNITS = {  # Each bench, and the starts of the names of the files that it is for.
    "front-front_end": "front tokens",
    "front-counters": "counters",
    "transfers-transfers": "load store weights transposer walker bursts fifo buffer idioms",
    "transfers-bus": "reader writer window",
    "scratchpad-scratchpad": "scratchpad",
    "matrix-matrix_engine": "matrix",
    "vector-vector_engine": "vector stages",
}
# The tests that face a mutant, by the start of its file's name, the quickest to object first.
TESTS = {
    ("soc/sdram",): (_BOARD, ("tests/hw/soc/test_sdram_port.py",), ("tests/sim/board",)),
    ("soc/",): (_BOARD, (f"{_BENCH}::test_soc",), ("tests/hw/soc/test_heartbeat.py",)),
    **{
        tuple(f"core/{name}" for name in names.split()): (
            _QUICK,
            (f"{_BENCH}::test_units[{bench}]",),
            *_SLOW,
        )
        for bench, names in _UNITS.items()
    },
    ("core/",): (_QUICK, *_SLOW),
}
# Failures that say nothing of the circuit.
_NO_VERDICT = re.compile(r"ImportError|SyntaxError|BuildError")
_FIND_PLANTED = """
from amaranth.hdl import Fragment
from systoflow_hw.switches import PLANTED
from tests.hw.benches import designs
for name in ("soc", "tall", *designs.UNITS):
    Fragment.get(designs.design(name), None)
print(*sorted(PLANTED))
"""

_USE_CHOOSER = {
    "flatten/__init__.py": "from ..switches import with_chooser\nflatten = with_chooser(flatten)\n",
    "verilog.py": "from .flatten import flatten\nconvert = lambda *job: tidy(flatten(*job))\n",
}

SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.BitXor: ast.BitOr,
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
_SPARED_CALLS = {"insist", "Assert", "Signal", "like", "In", "Out", "StructLayout", "ValueError"}
_SPARED_FUNCTIONS = {"__init__", "keeps_to_page"}
_CONDITIONS = ("If", "Elif", "Mux", "gated")


class Mutant(NamedTuple):
    file: Path
    node: ast.expr
    replacement: str

    def __str__(self):
        return f"{self.name}:{self.node.lineno}: {ast.unparse(self.node)}  ->  {self.replacement}"

    @property
    def name(self):
        return self.file.relative_to(SOURCE).as_posix()

    @property
    def key(self):
        """How the plan names it: by text, which outlasts line numbers."""
        return self.name.partition("/")[2], ast.unparse(self.node).replace("|", "¦")


def called(node):
    return isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", ""))


def is_number(node):
    return isinstance(node, ast.Constant) and type(node.value) is int


def with_a_number_changed(node, holders):
    """`node`, with the lowest bit flipped of each number in turn that its `holders` hold."""
    for index, part in enumerate(ast.walk(node)):
        if is_number(part) and any(part in ast.iter_child_nodes(holder) for holder in holders):
            changed = copy.deepcopy(node)
            list(ast.walk(changed))[index].value ^= 1
            yield node, ast.unparse(changed)


def faults_at(node, is_read):
    """Each expression that this node offers for a fault, and what takes its place."""
    match node:
        case ast.BinOp(left, op, right) if type(op) in SWAPS:
            yield node, ast.unparse(ast.BinOp(left, SWAPS[type(op)](), right))
            yield from with_a_number_changed(node, [node])
        case ast.Compare(left, [op], rest) if type(op) in SWAPS:
            yield node, ast.unparse(ast.Compare(left, [SWAPS[type(op)]()], rest))
            yield from with_a_number_changed(node, [node])
        case ast.UnaryOp(ast.Invert(), operand):
            yield node, ast.unparse(operand)
        case ast.Subscript(slice=index) if is_read:
            yield from with_a_number_changed(
                node, [node, index] if type(index) is ast.Slice else [node]
            )
        case ast.Call(args=[first, *others]) if called(node) in ("eq", *_CONDITIONS):
            if called(node) != "eq":
                yield first, f"({ast.unparse(first)}) == 0"
            yield from ((n, str(n.value ^ 1)) for n in (first, *others) if is_number(n))


def sites(node, *, in_function=False, is_read=False):
    if called(node) in _SPARED_CALLS or getattr(node, "name", None) in _SPARED_FUNCTIONS:
        return
    if in_function:
        yield from faults_at(node, is_read)
    is_function = isinstance(node, ast.FunctionDef)
    read = node.args if called(node) in ("eq", "registered", *_CONDITIONS) else ()
    is_read |= isinstance(node, ast.BinOp | ast.Compare | ast.UnaryOp)
    for child in node.body if is_function else ast.iter_child_nodes(node):
        yield from sites(
            child, in_function=in_function or is_function, is_read=is_read or child in read
        )


class Planter(ast.NodeTransformer):
    def __init__(self, mutants):
        self._faults = defaultdict(list)
        for number, mutant in mutants.items():
            self._faults[mutant.node].append((number, mutant.replacement))

    def visit(self, node):
        planted = self.generic_visit(node)
        for number, replacement in self._faults[node]:
            text = f"switch({number}, 0, lambda: {replacement}, is_value={is_number(node)})"
            call = ast.parse(text, mode="eval").body
            call.args[1], planted = planted, call
        return planted


def all_mutants(trees=None):
    """Numbered from 1, since 0 chooses none."""
    trees = trees or {file: ast.parse(file.read_bytes()) for file in FILES}
    mutants = [Mutant(file, *site) for file, tree in trees.items() for site in sites(tree)]
    random.Random(SEED).shuffle(mutants)
    return dict(enumerate(mutants, 1))


def planted_copy(numbers):
    """A folder with a copy of the hardware's package, and those of these faults that it has."""

    def fill(folder):
        package = shutil.copytree(SOURCE, folder / SOURCE.name)
        trees = {file: ast.parse(file.read_bytes()) for file in FILES}
        mutants = all_mutants(trees)
        planter = Planter({number: mutants[number] for number in numbers})
        for file, tree in trees.items():
            text = "from systoflow_hw.switches import switch\n" + ast.unparse(planter.visit(tree))
            (package / file.relative_to(SOURCE)).write_text(text)
        shutil.copy(HERE / "switches.py", package)
        # Every design is then flat, which is built in half the time. It has no assertions.
        for name, lines in _USE_CHOOSER.items():
            (package / name).write_text((package / name).read_text() + lines)
        found = python(folder, 0, "-c", _FIND_PLANTED)
        assert found.returncode == 0, found.stderr
        (folder / "planted").write_text(found.stdout)

    inputs = [*sorted(SOURCE.rglob("*.py")), HERE / "switches.py", Path(__file__)]
    key = digest(str([*numbers]), *(path.read_bytes() for path in inputs))
    folder = fill_once(cache_folder() / "mutants" / key, fill)
    return folder, [int(number) for number in (folder / "planted").read_text().split()]


def sample(count):
    """The numbers of the first `count` faults in the logic, and of each file's first."""
    mutants = all_mutants()
    _, numbers = planted_copy(mutants)
    firsts = {mutants[number].file: number for number in reversed(numbers)}
    return sorted({*numbers[:count], *firsts.values()})


def python(folder, number, *arguments):
    settings = {
        "PYTHONPATH": str(folder),
        "MUTANT": str(number),
        "COLUMNS": "200",  # Room for pytest to give each failure's reason.
        "OPENBLAS_NUM_THREADS": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
    )


def failure(folder, number, tests):
    """The first of `tests` that objects to this fault, and its reason; empty if none does."""
    options = ("-xq", "--tb=line", "-m", "", "-p", "no:cacheprovider")
    done = python(folder, number, "-m", "pytest", *options, *tests)
    unbuilt = "Command failed" in done.stdout and "GPI: VPI support" not in done.stdout
    if done.returncode not in (0, 1) or unbuilt or _NO_VERDICT.search(done.stdout):
        raise RuntimeError(f"the tests did not run:\n{done.stdout}{done.stderr}")
    return "".join(re.findall(r"^(?:FAILED|ERROR) \S+::(.+)", done.stdout, re.MULTILINE))


@cache
def check_without_faults(folder, tests):
    if name := failure(folder, 0, tests):
        raise RuntimeError(f"with no fault switched on: {name}")


def trial(folder, number, mutant):
    """The name of the test that catches a mutant, or None."""
    for tests in next(tests for starts, tests in TESTS.items() if mutant.name.startswith(starts)):
        if name := failure(folder, number, tests):
            check_without_faults(folder, tests)
            return name
    return None


def run(count=COUNT, jobs=2, numbers=()):
    """The number of mutants caught, and those that survived."""
    chosen, mutants, survivors = sample(count), all_mutants(), []
    folder, planted = planted_copy(chosen)
    assert planted == chosen and set(numbers) <= set(chosen), f"the sample is {chosen}"
    numbers = numbers or chosen
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = pool.map(lambda number: trial(folder, number, mutants[number]), numbers)
        for number, name in zip(numbers, verdicts, strict=True):
            verdict = f"caught by {name}" if name else "SURVIVED"
            print(f"{number:3} {mutants[number]}\n      {verdict}", flush=True)
            survivors += [mutants[number]] * (not name)
    return len(numbers) - len(survivors), survivors


if __name__ == "__main__":
    count, *numbers = [int(argument) for argument in sys.argv[1:]] or [COUNT]
    caught, survivors = run(count, numbers=numbers)
    print(f"caught {caught} of {caught + len(survivors)}")
