"""The OpenAI SDK as it comes, with one call for each row and nothing stored."""

import asyncio
import os

from openai import AsyncOpenAI

from bench.peers.rounds import serve_rows
from bench.workload import MODEL, SYSTEM


async def answers(questions: list[str]) -> list[str]:
    slots = asyncio.Semaphore(int(os.environ["IN_FLIGHT"]))

    async def answer(question: str) -> str:
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        async with slots:
            reply = await client.chat.completions.create(model=MODEL, messages=messages)
        return reply.choices[0].message.content

    async with AsyncOpenAI() as client:
        return await asyncio.gather(*map(answer, questions))


if __name__ == "__main__":
    serve_rows(lambda questions: asyncio.run(answers(questions)))
