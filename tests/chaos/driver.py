"""Runs mixed jobs on three workers while everything around them fails, and judges from the outside.

python -m tests.chaos.driver --seed 1-10 --jobs 10000
python -m tests.chaos.driver --jobs 1000 --without hold
"""

import argparse
import gc
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.faults import REQUIRED
from tests.chaos.mutants import MUTANTS
from tests.chaos.run import run_chaos
from tests.support.launching import fork_outside_tests

FEWEST_JOBS = 280  # for a wave to be large enough for its fault


def seeds(text):
    """`3`, `1-10` or `1,4-6`."""
    ranges = [part.split("-", 1) for part in text.split(",")]
    found = [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]
    if not found:
        raise ValueError(text)
    return found


def try_seed(seed, jobs, without):
    """Whether it went as it should, and its counts. Fleet passes, and a mutant fails for its own reason."""
    folder, began = Path(tempfile.mkdtemp(prefix=f"fleet-chaos-{seed}-")), time.monotonic()
    verdict = run_chaos(folder, seed, jobs, without)
    if without:
        as_it_should = MUTANTS[without].breaks in verdict.findings
        word = f"without {without}, " + ("failed as it should" if as_it_should else "NOT CAUGHT")
    else:
        as_it_should, word = verdict.passed, "passed" if verdict.passed else "FAILED"
    counts = {"seconds": round(time.monotonic() - began)} | {kind: verdict.caused[kind] for kind in REQUIRED}
    counts["late tries excused"] = verdict.excused
    print(f"Seed {seed}: {word}. {jobs:,} jobs;", ", ".join(f"{kind} {n:,}" for kind, n in counts.items()))
    for promise, found in verdict.findings.items():
        print(f"  {promise} ({len(found):,}):", *found[:3], sep="\n    ")
    if verdict.never_caused:
        print(f"  These never took effect: {', '.join(verdict.never_caused)}.")
    if as_it_should:
        shutil.rmtree(folder)
    else:
        print(f"  The findings, the evidence, the logs and Redis's files are in {folder}")
    sys.stdout.flush()
    return as_it_should, counts


def summary(jobs, runs):
    """A Markdown table with the range of each count."""
    yield from (f"| In each of {len(runs)} runs of {jobs:,} jobs | Count |", "|---|---|")
    for kind in runs[0]:
        least, most = min(run[kind] for run in runs), max(run[kind] for run in runs)
        yield f"| {kind} | {least:,}{f' to {most:,}' if most > least else ''} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=seeds, nargs="+", default=[[1]], help=seeds.__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--without", choices=MUTANTS, help="run a copy of Fleet that lacks this guard")
    options = parser.parse_args()
    if options.jobs < FEWEST_JOBS:
        parser.error(f"--jobs must be at least {FEWEST_JOBS}, so that every fault has work to hit")
    gc.set_threshold(100_000)  # the provider's log only grows, and scanning it would stall the proxy
    fork_outside_tests(run_chaos.__module__)
    outcomes = []
    for seed in (seed for given in options.seed for seed in given):
        outcomes.append(try_seed(seed, options.jobs, options.without))
        gc.collect()
    good = [counts for as_it_should, counts in outcomes if as_it_should]
    if len(outcomes) > 1:
        print(f"\n{len(good)} of {len(outcomes)} seeds went as they should.")
    if len(good) > 1:
        print("", *summary(options.jobs, good), sep="\n")
    sys.exit(len(good) < len(outcomes))


if __name__ == "__main__":
    main()
