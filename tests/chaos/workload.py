"""The jobs, and the project that runs them.

Most jobs have three steps. The model is asked (`plan`) and calls a tool (`act`), and then it is shown the
result (`answer`). A job that fans out acts through three children, which are jobs of the same shape,
and one that asks acts through the person on call. A reader goes round twice, which overfills its context window.
A job that uses the cache has only an answer, to a question that other jobs ask too.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.provider_server import WIRES
from tests.support.rig import PRICE

TENANT, NEIGHBOUR = "acme", "globex"  # the second has no budget, and asks the first one's questions
PLANTED = b"planted"  # is in every personal value, and nowhere else
LEASE_SECONDS = 3
# A reply is billed for most of this, so that a hold is close to the bill and leaves no slack to hide in.
MAX_TOKENS = 8000
NANOS_A_CALL = MAX_TOKENS * PRICE["output"] * 1000
CHILDREN = 3
TREE_CAP_NANOS = 4 * NANOS_A_CALL  # of the eight calls that the tree needs, so the children race for the last
WINDOW_BYTES = 12_000  # what a reader's window leaves for input
STEPS = {
    "read": ("plan", "act", "plan again", "act again", "summary", "answer"),
    None: ("answer",),
}
_TOOLS = (  # of every 20 jobs
    *("studio_run", "send", "send", "charge", "charge", "send", "ask_user", "send", "send", "read"),
    *("studio_run", "send", "send", "charge", None, None, "ask_user", "send", None, "read"),
)
_ASKERS = 9  # of one question


@dataclass(frozen=True)
class Job:
    name: str
    address: str
    tool: str | None = "send"
    wire: str = WIRES[0]
    session: str | None = None
    earlier_turns: tuple[str, ...] = ()
    parent: str | None = None
    tier: str = "standard"
    tenant: str = TENANT
    batch: str = "wave-0"
    question: str | None = None
    is_capped: bool = False  # its tree is, at TREE_CAP_NANOS

    @property
    def children(self):
        names = [f"{self.name}/{n}" for n in range(1, CHILDREN + 1) if self.tool == "studio_run"]
        return [replace(self, name=name, tool="send", parent=self.name) for name in names]

    @property
    def steps(self):
        return STEPS.get(self.tool, ("plan", "act", "answer"))

    @property
    def accounts(self):
        """Those that its calls are charged to."""
        return f"tenant {self.tenant}", f"batch {self.batch}", f"tree {self.parent or self.name}"

    @property
    def input(self):
        return f"{self.question or self.name} {self.address}".rstrip()

    @property
    def agent(self):
        return f"{self.tool or 'cached'}-{self.tier}-{self.wire}"

    @property
    def row(self):
        row = {"id": self.name, "input": self.input, "agent": self.agent, "tenant": self.tenant}
        row |= {"session": self.session} if self.session else {}
        return row | ({"limits": {"max_cost": TREE_CAP_NANOS / 1e9}} if self.is_capped else {})


def mixed_jobs(number, waves=1):
    """docs/chaos.md has the mixture. Each wave is a batch."""
    jobs, sessions, askers = [], {}, 0
    for n in range(number):
        job = Job(
            f"j{n}",
            f"planted{n}@example.com",
            _TOOLS[n % 20],
            WIRES[n % 3],
            tier="batch" if n % 10 in (7, 8) or n % 100 == 99 else "standard",
            batch=f"wave-{n * waves // number}",
            is_capped=n % 20 == 10,
        )
        if n % 10 in (1, 2):
            earlier = sessions.get(session := f"s{n // 30}", ())
            job = replace(job, session=session, earlier_turns=earlier)
            sessions[session] = (*earlier, job.name)
        elif not job.tool:
            job, askers = _asker(job, *divmod(askers, _ASKERS)), askers + 1
        jobs.append(job)
    return jobs


def _asker(job, question, place):
    """Both tenants ask each question in the same words. Two jobs add an address, and one asks long after the rest."""
    question //= 2 if place == _ASKERS - 1 else 1
    return replace(
        job,
        question=f"q{question}",
        address=job.address if place in (3, 6) else "",
        tenant=NEIGHBOUR if place % 3 == 1 else TENANT,
        wire=WIRES[question % 3],
        tier="batch" if question % 4 == 3 else "standard",
    )


def write_project(rig, jobs):
    # Each worker has its name as its API key, so that the provider's log says who called.
    rig.provider.api_key = None
    providers = {f"standard-{w}": rig.provider.config(w, api_key="key-of-${CHAOS_WORKER}") for w in WIRES}
    # A provider batch belongs to the key that made it, so for those they share one.
    pace = {"gather": "300ms", "poll": "250ms"}
    providers |= {f"batch-{w}": rig.provider.config(w, api_key="key-of-all", batch=pace) for w in WIRES}
    rig.env["CHAOS_WORKER"] = "the-driver"
    rig.config(providers=providers, limits={"model_timeout": 2 * LEASE_SECONDS})
    rig.write("tools/post.py", Path(__file__).with_name("tools.py").read_text())
    for name, job in {job.agent: job for job in jobs}.items():
        route = {"provider": f"{job.tier}-{job.wire}", "model": "small", "tier": job.tier}
        own = {"tools": [job.tool]} if job.tool else {"cache": True}
        own |= {"context_window": MAX_TOKENS + WINDOW_BYTES // 4} if job.tool == "read" else {}
        rig.agent(name, anonymize=True, max_tokens=MAX_TOKENS, **route, **own)
    rig.define("pipeline", "post", stages=[{"name": "send", "agent": "send-standard-openai-chat"}])
