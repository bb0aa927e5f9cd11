"""Coverage-guided fuzzing of one target with atheris. It ends the process, at the first failure or on time."""

import sys
from pathlib import Path

import atheris

from tests.fuzz import load

LONGEST_INPUT = 400  # bytes; `stretch` tries long ones


def mutate(name: str, corpus: Path, seconds: int) -> None:
    with atheris.instrument_imports(include=["fleet", "fleet_tools"], enable_loader_override=False):
        target = load(name)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed.encode())

    def check(data: bytes) -> None:
        text = data.decode(errors="ignore")
        target.read(text)
        target.round_trip(text)

    flags = {
        "max_total_time": seconds,
        "max_len": LONGEST_INPUT,
        "timeout": 20,
        "artifact_prefix": f"{corpus}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())], check)
    atheris.Fuzz()


if __name__ == "__main__":
    mutate(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
