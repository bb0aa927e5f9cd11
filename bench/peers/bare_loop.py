"""The OpenAI SDK as it comes, in a loop that stores nothing."""

import asyncio
import json

from openai import AsyncOpenAI

from bench.peers.rounds import serve
from bench.workload import MODEL, SYSTEM, TOOL_SCHEMA, order

client = AsyncOpenAI()


async def turn(question: str) -> str:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        reply = await client.chat.completions.create(model=MODEL, messages=messages, tools=[TOOL_SCHEMA])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            found = order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(found)})


if __name__ == "__main__":
    asyncio.run(serve(turn))
