"""Writes a batch's results to a file."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fleet.core.jobs import Result
from fleet.core.values import Json
from fleet.files.writing import WriteOptions, write_results
from fleet.service.caller import Caller
from fleet.service.results import results_with_inputs
from fleet.service.used_definitions import output_schema


async def write_batch(
    caller: Caller, name: str, out: Path | None, options: WriteOptions, *, only_finished: bool = False
) -> tuple[int, str | None]:
    """Returns how many rows it wrote, and the first failure among them, as an example."""
    loop = asyncio.get_running_loop()
    if options.is_typed(out):
        options = replace(options, output_schema=await output_schema(caller, name))
    chunks = results_with_inputs(caller, name, with_input=options.keep_input)
    failures: list[str] = []

    async def next_chunk() -> list[tuple[Result, Json]] | None:
        return await anext(chunks, None)

    def rows() -> Iterator[tuple[Result, Json]]:
        coming = asyncio.run_coroutine_threadsafe(next_chunk(), loop)
        while chunk := coming.result():
            # The next is read while this one is written.
            coming = asyncio.run_coroutine_threadsafe(next_chunk(), loop)
            for result, given in chunk:
                if result.status == "failed" and not failures:
                    failures.append(f"{result.id}: {result.error}")
                if result.finished or not only_finished:
                    yield result, given

    return await asyncio.to_thread(write_results, rows(), out, options), failures[0] if failures else None
