"""The bare loop made as cheap as the SDK allows, in the ways that Fleet calls it: aiohttp, raw `post`, uvloop."""

import httpx2
import orjson
import uvloop
from openai import AsyncOpenAI, DefaultAioHttpClient

from bench.peers.rounds import serve
from bench.workload import MODEL, SYSTEM, TOOL_SCHEMA, order

client = AsyncOpenAI(http_client=DefaultAioHttpClient())


async def turn(question: str) -> str:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        body = orjson.dumps({"model": MODEL, "messages": messages, "tools": [TOOL_SCHEMA]})
        reply = await client.post("/chat/completions", cast_to=httpx2.Response, content=body)
        message = orjson.loads(reply.content)["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            found = orjson.dumps(order(**orjson.loads(call["function"]["arguments"]))).decode()
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})


if __name__ == "__main__":
    uvloop.run(serve(turn))
