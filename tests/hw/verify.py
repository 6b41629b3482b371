"""All of the hardware's verification, with a report. `make verify` runs it.

    python -m tests.hw.verify [benches] [proofs] [mutants]

The figures go to bench/results.toml. Logs, coverage files and the traces of failed proofs are left
in build/verify/.
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.results import record
from tests.hw import coverage, mutation
from tests.hw.benches.designs import UNITS
from tests.hw.benches.running import BENCHES, run_bench
from tests.hw.plan import explained_survivors, planned_points
from tests.hw.proofs import PROOFS

FOLDER = Path(__file__).resolve().parents[2] / "build" / "verify"
JOBS = 2
ROUNDS = 4
SEED = int(os.environ.get("COCOTB_RANDOM_SEED", "2"))
MEASURED = "tall"  # The design whose coverage is measured. It uses every part of the source.
TARGETS = {
    "Cover points hit": 1,
    "Line coverage": 0.95,
    "Toggle coverage": 0.90,
    "Proofs passed": 1,
    "Mutants caught": 0.95,
}


def fresh(*parts):
    shutil.rmtree(folder := FOLDER.joinpath(*parts), ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def share(what, hit, total):
    """Records a figure, and says whether it meets its target."""
    count, part = f"{hit:,} of {total:,}", f"{hit / total:.1%}"
    record("verification", what, {"Count": count, "Share": part})
    return hit >= TARGETS[what] * total, f"{what}: {count} ({part})"


def benches():
    def run(design, bench):
        folder = fresh("benches", design, bench)
        rounds = ROUNDS if design in (MEASURED, *UNITS) else 2
        options = {"seed": SEED, "rounds": rounds, "log": folder / "log.txt"}
        try:
            run_bench(design, bench, folder, coverage=design == MEASURED, **options)
        except (AssertionError, RuntimeError) as failure:  # The second: an RTL assertion.
            return False, f"{bench} on {design}: {failure}; see {options['log']}"
        return True, f"{bench} on {design}"

    runs = [(design, bench) for design, names in BENCHES.items() for bench in names]
    with ThreadPoolExecutor(JOBS) as pool:
        yield from pool.map(run, *zip(*runs, strict=True))

    hits = {
        point for file in FOLDER.glob("benches/*/*/hits.txt") for point in file.read_text().split()
    }
    planned = planned_points()
    yield share("Cover points hit", len(planned & hits), len(planned))
    yield from ((False, f"missed {point}") for point in sorted(planned - hits))

    hit, total = coverage.summarize(FOLDER.glob(f"benches/{MEASURED}/*/coverage.dat"))
    for kind in "line", "toggle":
        yield share(f"{kind.title()} coverage", hit[kind], total[kind])
    yield True, f"excluded: {total[coverage.INTERMEDIATE]:,} toggles of {coverage.INTERMEDIATE}"


def proofs():
    def run(proof):
        passed, covers = proof().run(fresh("proofs", proof.__name__))
        return passed and covers > 0, f"proof {proof.__name__}: {covers} cover statements reached"

    with ThreadPoolExecutor(JOBS) as pool:
        verdicts = list(pool.map(run, PROOFS))
    yield from verdicts
    yield share("Proofs passed", sum(passed for passed, _ in verdicts), len(verdicts))


def mutants():
    caught, survivors = mutation.run(jobs=JOBS)
    yield share("Mutants caught", caught, caught + len(survivors))
    for survivor in survivors:
        yield survivor.key in explained_survivors(), f"explained in the plan: {survivor}"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (benches, proofs, mutants)}
    failures = 0
    for name in sys.argv[1:] or parts:
        for passed, text in parts[name]():
            print("ok  " if passed else "FAIL", text, flush=True)
            failures += not passed
    sys.exit(failures > 0)
