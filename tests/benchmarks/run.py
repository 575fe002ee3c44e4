"""Time ruletask beside its peers and print Markdown tables: `make bench ARGS="--quick density"`.

Every case checks that both sides give the same answer before it reports a time. A case that fails
makes the run fail, once the others have been printed. A missed goal is only reported.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib import import_module, metadata
from pathlib import Path
from tempfile import TemporaryDirectory

# A case is a function in this module. It takes `quick`, and yields (table's title, row).
CASES = {
    "density": "equations",
    "variable_t0": "equations",
    "variable_drift": "equations",
    "sample": "equations",
    "simulate": "equations",
    "forward": "equations",
    "subject_fit": "fits",
    "plain_fit": "fits",
    "group_fit": "fits",
    "group_fit_with_covariate": "fits",
    "moments": "equations",
    "first_fit": "scaling",
    "two_cores": "scaling",
    "growth": "scaling",
    "many_subjects": "scaling",
    "group_growth": "scaling",
    "more_estimates": "scaling",
    "interfaces": "scaling",
    "chapters": "book",
}
UNPINNED = {"two_cores", "many_subjects"}
ENVIRONMENT = {
    **{f"{name}_NUM_THREADS": "1" for name in ["OMP", "OPENBLAS", "MKL", "NUMBA"]},
    "VECLIB_MAXIMUM_THREADS": "1",
    # The second flag compiles each loop whole, which makes NumPyro up to three times quicker.
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000",
}
PACKAGES = (
    "ruletask numpy scipy pandas numba hddm-wfpt pyddm ssm-simulators hmmlearn numpyro jax emcee "
    "hssm pymc nutpie"
)


def run_here(case, quick, file):
    """Append a case's rows to a file as they come, so that a crash loses none."""
    if case not in UNPINNED and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with file.open("w", buffering=1) as rows:
        for row in getattr(import_module(CASES[case]), case)(quick):
            print(json.dumps(row), file=rows)


def run_apart(case, quick):
    """(passed, rows) from a new process, which no other case's threads or memory can disturb."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "rows")
        file.touch()
        command = [sys.executable, __file__, case, "--rows", file, *["--quick"] * quick]
        status = subprocess.call(command, env=os.environ | ENVIRONMENT, stdout=sys.stderr)
        return status == 0, [json.loads(line) for line in file.read_text().splitlines()]


def machine():
    import psutil

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PACKAGES.split())
    return (
        f"{next(names, platform.machine())}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}. "
        f"Python {platform.python_version()}, {versions}."
    )


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, as a smoke test")
    parser.add_argument("--rows", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.rows:
        return run_here(*options.cases, options.quick, options.rows)

    tables, failed = {}, []
    try:
        for case in options.cases or CASES:
            start = time.perf_counter()
            passed, rows = run_apart(case, options.quick)
            for title, row in rows:
                tables.setdefault(title, []).append(row)
            if not passed:
                failed.append(case)
            outcome = "done" if passed else "FAILED"
            print(f"{case}: {outcome} in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    finally:
        print(machine())
        if options.quick:
            print("\nThese are a smoke test's sizes. The goals are set for the full ones.")
        for title, rows in tables.items():
            print(f"\n## {title}\n\n{markdown(rows)}")
    if failed:
        sys.exit(f"\nFailed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
