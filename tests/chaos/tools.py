"""The workload's tools, which the workers run. Each effect is a line of effects.log, the tools' own record."""

import os
import secrets
import signal
import time
from contextlib import suppress
from pathlib import Path

import fleet


@fleet.tool
def send(job: str, to: str, mark: str, context: fleet.ToolContext) -> str:
    """Sends a letter."""
    receipt = _act(job, to, mark, context)
    with suppress(FileNotFoundError):
        Path("trap").unlink()  # which only one worker can do
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


@fleet.tool(repeatable=True)
def charge(job: str, to: str, mark: str, context: fleet.ToolContext) -> str:
    """Charges a customer, once for each idempotency key."""
    return _act(job, to, mark, context)


@fleet.tool(repeatable=True)
def read(job: str, to: str, mark: str, step: str, context: fleet.ToolContext) -> str:
    """Reads a customer's file."""
    return _act(job, to, mark, context, step)


def _act(job, to, mark, context, step="act"):
    """It takes a while on both sides of the effect, so that a fault can fall on either."""
    time.sleep(0.01)
    receipt = f"#{secrets.token_hex(6)}"
    with Path("effects.log").open("a") as log:
        worker, key = os.environ["CHAOS_WORKER"], context.idempotency_key
        log.write(f"{time.time()},{worker},{job},{step},{receipt},{mark},{to},{key}\n")
    time.sleep(0.01)
    return f"Done: {receipt} with a copy to copy.{to}"


if os.environ.get("CHAOS_STREAMS"):

    @fleet.hook("tokens")
    def listen(event):
        """A worker streams its replies only if someone listens."""
