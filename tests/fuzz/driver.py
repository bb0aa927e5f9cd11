"""Fuzz each target in a process of its own, then look for slow cases among the inputs that it found.

The inputs are kept in .fuzz/TARGET for the next run. One that fails is saved beside that folder.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from tests.fuzz import TARGETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    options = parser.parse_args()
    if unknown := set(options.targets).difference(TARGETS):
        parser.error(f"{unknown.pop()} is not a target. Choose from {', '.join(TARGETS)}.")

    stretching = max(1, options.seconds // 3)
    stages = {"mutate": max(1, options.seconds - stretching), "stretch": stretching}
    failed = []
    for name in options.targets or TARGETS:
        corpus = Path(".fuzz", name)
        corpus.mkdir(parents=True, exist_ok=True)
        for stage, seconds in stages.items():
            print(f"== {name}: {stage} for {seconds} s", flush=True)
            if subprocess.call([sys.executable, "-m", f"tests.fuzz.{stage}", name, corpus, str(seconds)]):
                failed.append(f"{name} ({stage})")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
