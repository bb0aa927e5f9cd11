"""`fleet.map` over a list of rows. It submits them, runs them on a worker in this process, and reads the results."""

import os
from uuid import uuid4

import fleet
from bench.peers.rounds import serve_rows
from bench.workload import SYSTEM

support = fleet.Agent("support", system_prompt=SYSTEM)


def answers(questions: list[str]) -> list[str]:
    slots = int(os.environ["IN_FLIGHT"])
    results = fleet.map(questions, agent=support, batch=uuid4().hex, concurrency=slots, progress=False)
    return [result.output for result in results]


if __name__ == "__main__":
    serve_rows(answers)
