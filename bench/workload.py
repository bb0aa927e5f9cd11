"""The turn that the benchmarks run: 3 model calls, with a call of one tool between each two.

It imports nothing, because the peers use it in an environment without Fleet.
"""

MODEL = "small"
TOOL_CALLS = 2
MODEL_CALLS = TOOL_CALLS + 1
SYSTEM = "You answer customers' questions about their orders."
ANSWER = f"Done after {TOOL_CALLS} tool calls."  # as the test provider words it
ROW_ANSWER = "Done after 0 tool calls."  # to a job that is offered no tool

# The tool as a file of a Fleet project, and then as the SDK takes it.
TOOL = '''
    import fleet

    @fleet.tool(kind="read")
    async def lookup_order(order_id: str) -> dict:
        """Find an order by its id."""
        return {"order_id": order_id, "status": "shipped", "carrier": "DHL"}
'''
TOOL_SCHEMA = {
    "type": "function",
    "function": {
        "name": "lookup_order",
        "description": "Find an order by its id.",
        "parameters": {
            "type": "object",
            "properties": {"order_id": {"type": "string"}},
            "required": ["order_id"],
        },
    },
}


def order(order_id: str) -> dict[str, str]:
    """What the tool finds."""
    return {"order_id": order_id, "status": "shipped", "carrier": "DHL"}


def question(number: int) -> str:
    return f"Where is order {number}? Please write to customer{number}@example.com when you know."
