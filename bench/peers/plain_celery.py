"""One Celery task for each turn, on the blocking SDK, with Redis for the broker and the results.

A task is acknowledged late, so a turn whose worker dies runs again from its start.
"""

import json
import os

from celery import Celery
from openai import OpenAI

from bench.workload import MODEL, SYSTEM, TOOL_SCHEMA, order

app = Celery(broker=os.environ["BROKER_URL"], backend=os.environ["RESULTS_URL"])
# The defaults allow 10 connections, which this many greenlets can use up.
app.conf.broker_transport_options = {"max_connections": 2 * int(os.environ["IN_FLIGHT"])}
client = OpenAI()


@app.task(name="turn", acks_late=True)
def turn(question: str) -> str:
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=[TOOL_SCHEMA])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            found = order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(found)})
