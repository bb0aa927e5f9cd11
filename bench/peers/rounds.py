"""How a peer that is a library is driven: it reads a count of turns, runs them, and writes `done`.

It stays up between rounds, so that one warm-up serves them all. The benchmark reads its CPU from outside.
"""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from itertools import count

from bench.workload import ANSWER, ROW_ANSWER, question


async def serve(turn: Callable[[str], Awaitable[str]]) -> None:
    async def slot(numbers: Iterator[int]) -> None:
        for number in numbers:
            answer = await turn(question(number))
            assert answer == ANSWER, answer

    while line := await asyncio.to_thread(sys.stdin.readline):
        numbers = iter(range(int(line)))
        await asyncio.gather(*(slot(numbers) for _ in range(int(os.environ["IN_FLIGHT"]))))
        print("done", flush=True)


def serve_rows(answers: Callable[[list[str]], Iterable[str]]) -> None:
    """For a peer that takes all the rows at once. No question comes twice, so no cache can answer it."""
    numbers = count()
    for line in sys.stdin:
        questions = [question(next(numbers)) for _ in range(int(line))]
        found = list(answers(questions))
        assert found == [ROW_ANSWER] * len(questions), set(found)
        print("done", flush=True)
