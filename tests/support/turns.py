"""Tools and shorthand for turns that run in process on a scripted model."""

import fleet
from fleet.testing import ScriptedModel


@fleet.tool(kind="read")
async def look(at: str = "") -> str:
    """Read something."""
    return f"saw {at}"


@fleet.tool(kind="write")
async def edit(what: str = "") -> str:
    """Change something."""
    return f"changed {what}"


@fleet.tool(kind="verify")
async def prove(passes: bool = True) -> str:
    """Check the work."""
    if not passes:
        raise fleet.ToolError("1 test failed")
    return "all pass"


async def play(*replies, say="Do the job.", **options):
    """The result of a turn that must use exactly these replies."""
    model = ScriptedModel(*replies)
    async with fleet.AgentRunner(model, **options) as runner:
        result = await runner.arun_turn(say)
    assert len(model.requests) == len(replies), result
    return result


def texts(result, role):
    return [message["content"] for message in result.messages if message["role"] == role]
