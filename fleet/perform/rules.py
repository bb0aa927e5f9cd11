"""Puts a turn to its continuation rules. The first that has something to say decides."""

from fleet.core.events import Allowed, Halted, Nudged
from fleet.core.rules import BUILT_IN, Nudge, Stop, Turn
from fleet.core.state import TurnState
from fleet.perform.context import Context
from fleet.perform.hooks import ask


async def apply_rules(context: Context) -> Nudged | Halted | Allowed | None:
    run = context.run
    if not isinstance(run, TurnState) or run.current_attempt.vetted or run.job.request:
        return None
    turn, own_rules = Turn(run.plan, run.current_attempt), context.project.extensions.rules
    for name in run.plan.rules:
        verdict: object
        if name in BUILT_IN and name not in own_rules:
            verdict = BUILT_IN[name](turn)
        else:
            await context.host.save()
            verdict = await ask(context.function("rule", own_rules, name), turn)
        match verdict:
            case Nudge(text):
                return Nudged(name, text)
            case Stop(reason):
                return Halted("no_progress", reason)
            case None:
                continue
            case _:
                return Halted("error", f"Rule {name} must return fleet.Nudge, fleet.Stop or None.")
    return Allowed("rules") if own_rules.keys() & run.plan.rules else None
