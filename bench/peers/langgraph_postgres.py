"""LangGraph's prebuilt agent, with the asynchronous Postgres saver on a pool, and a thread for each turn.

Durability is the default, `async`: a step's checkpoint is written while the next step runs.
"""

import asyncio
import os
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from bench.peers.rounds import serve
from bench.workload import MODEL, SYSTEM, order


async def lookup_order(order_id: str) -> dict[str, str]:
    """Find an order by its id."""
    return order(order_id)


async def main() -> None:
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}  # the saver's own
    async with AsyncConnectionPool(os.environ["POSTGRES_URL"], max_size=20, kwargs=settings) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        model = ChatOpenAI(model=MODEL, use_responses_api=False)
        agent = create_agent(model, [lookup_order], system_prompt=SYSTEM, checkpointer=saver)

        async def turn(question: str) -> str:
            thread = {"configurable": {"thread_id": str(uuid4())}}
            state = await agent.ainvoke({"messages": [{"role": "user", "content": question}]}, thread)
            return state["messages"][-1].content

        await serve(turn)


if __name__ == "__main__":
    asyncio.run(main())
