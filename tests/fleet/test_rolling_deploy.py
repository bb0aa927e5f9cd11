"""Workers are replaced one at a time, under load, by ones with a new agent, a new tool and a changed prompt."""

import asyncio
import json
import shutil
import signal
import threading
from collections import Counter

from tests.support.provider_server import Answer
from tests.support.redis_server import until
from tests.support.rig import SECRET_KEY

TOOL = '''
    import fleet

    @fleet.tool(kind="read")
    def {name}() -> str:
        """Look something up."""
        return "found"
'''


def test_a_rolling_replacement_that_adds_an_agent_and_changes_a_prompt_fails_no_job(rig):
    answering = threading.Event()

    async def reply(seen):
        while seen.first_user.startswith("old") and not answering.is_set():
            await asyncio.sleep(0.01)
        if not seen.tool_results:
            return Answer(tool_calls=[(seen.tools[0], {})])
        return Answer(seen.system.splitlines()[0])

    def submit(label, agent, count):
        jobs = rig.jobs([{"input": f"{label} {n}"} for n in range(count)])
        return rig.cli("submit", jobs, "--agent", agent).stdout.strip()

    def outputs(batch):
        return Counter((result.status, result.output) for result in rig.client.results(batch, wait=True))

    def draining():
        return any(json.loads(worker)["draining"] for worker in rig.redis.client.hvals("fleet:workers"))

    rig.provider.script = reply
    rig.write("tools/orders.py", TOOL.format(name="find_order"))
    rig.agent("support", system_prompt="Be brief.", tools=["find_order"])
    old_release = shutil.copytree(rig.project, rig.folder / "old-release")
    first, second = rig.start_workers(2, 4, "--project", old_release)
    before = submit("old", "support", 24)
    until(lambda: len(rig.provider.requests) == 8)

    # The first old worker stops in the middle of its turns.
    first.signal(signal.SIGTERM)
    until(draining)
    answering.set()
    assert first.process.wait(60) == 0

    # The new release's jobs reach an old worker before any new one is up.
    rig.write("tools/refunds.py", TOOL.format(name="find_refund"))
    rig.agent("support", system_prompt="Be kind.", tools=["find_order"])
    rig.agent("refunds", system_prompt="Be fair.", tools=["find_refund"])
    changed, added = submit("changed", "support", 12), submit("added", "refunds", 12)
    until(lambda: "run.waiting_worker" in second.log)

    rig.worker(4)
    assert second.stop() == 0

    assert outputs(before) == {("succeeded", "Be brief."): 24}
    assert outputs(changed) == {("succeeded", "Be kind."): 12}
    assert outputs(added) == {("succeeded", "Be fair."): 12}
    assert len(rig.provider.requests) == 2 * 48  # no call was made twice
    rig.assert_at_rest()


def test_a_client_with_a_new_key_is_told_that_it_is_a_worker_that_lacks_it(rig):
    rig.agent("support")
    rig.worker(1)
    rig.env["FLEET_SECRET_KEY"] = f"a newer key that only tests use,{SECRET_KEY}"
    batch = rig.client.submit_batch(["Hello"], agent="support")
    [message] = until(lambda: set(rig.client.status(batch)["messages"]))
    assert message.startswith("A worker cannot read this run.") and "FLEET_SECRET_KEY lacks" in message
