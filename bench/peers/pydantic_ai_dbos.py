"""A Pydantic AI agent in a DBOS workflow, on Postgres.

The capability makes each model call a step. A tool is one only if it is marked, as this one is.
Workflows are called directly, which spares DBOS the cost of a queue.
"""

import asyncio
import os

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel

from bench.peers.rounds import serve
from bench.workload import MODEL, SYSTEM, order

DBOS(config={"name": "bench", "system_database_url": os.environ["POSTGRES_URL"]})


@DBOS.step()
async def lookup_order(order_id: str) -> dict[str, str]:
    """Find an order by its id."""
    return order(order_id)


agent = Agent(
    OpenAIChatModel(MODEL),
    name="support",
    instructions=SYSTEM,
    tools=[lookup_order],
    capabilities=[DBOSDurability()],
)


@DBOS.workflow()
async def turn(question: str) -> str:
    return (await agent.run(question)).output


if __name__ == "__main__":
    DBOS.launch()
    asyncio.run(serve(turn))
