"""The jobs, and the project that runs them.

Every job has three steps. The model is asked (`plan`) and calls a tool (`act`), and then it is shown the
result (`answer`). A job that fans out acts through three children, which are jobs of the same shape.
"""

from dataclasses import dataclass
from pathlib import Path

from tests.support.provider_server import WIRES

TENANT = "acme"
PLANTED = b"planted"  # is in every personal value, and nowhere else
LEASE_SECONDS = 3
# A reply is billed for most of this, so that a hold is close to the bill and leaves no slack to hide in.
MAX_TOKENS = 8000
CHILDREN = 3


@dataclass(frozen=True)
class Job:
    name: str
    address: str
    tool: str = "send"
    wire: str = WIRES[0]
    session: str | None = None
    earlier_turns: tuple[str, ...] = ()
    parent: str | None = None

    @property
    def children(self):
        names = [f"{self.name}/{n}" for n in range(1, CHILDREN + 1) if self.tool == "studio_run"]
        return [Job(name, self.address, parent=self.name) for name in names]

    @property
    def row(self):
        row = {"id": self.name, "input": f"{self.name} {self.address}", "agent": f"{self.tool}-{self.wire}"}
        return row | ({"session": self.session} if self.session else {})


def mixed_jobs(number):
    """Of every ten, one fans out, two are turns of a session of six, and two call a repeatable tool."""
    jobs, sessions = [], {}
    for n in range(number):
        tool = {0: "studio_run", 3: "charge", 4: "charge"}.get(n % 10, "send")
        session = f"s{n // 30}" if n % 10 in (1, 2) else None
        earlier = sessions.get(session, ())
        jobs.append(Job(f"j{n}", f"planted{n}@example.com", tool, WIRES[n % 3], session, earlier))
        if session:
            sessions[session] = (*earlier, f"j{n}")
    return jobs


def write_project(rig):
    # Each worker has its name as its API key, so that the provider's log says who called.
    rig.provider.api_key = None
    keys = {wire: {"api_key": "key-of-${CHAOS_WORKER}"} for wire in WIRES}
    rig.env["CHAOS_WORKER"] = "the-driver"
    rig.config(providers=keys, limits={"model_timeout": 2 * LEASE_SECONDS})
    rig.write("tools/post.py", Path(__file__).with_name("tools.py").read_text())
    for tool in ("send", "charge", "studio_run"):
        for wire in WIRES:
            rig.agent(f"{tool}-{wire}", provider=wire, tools=[tool], anonymize=True, max_tokens=MAX_TOKENS)
    rig.define("pipeline", "post", stages=[{"name": "send", "agent": "send-openai-chat"}])
