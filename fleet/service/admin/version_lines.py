"""Sorts each plan's versions into lines, within which one can be compared with the one before.

An agent that runs as a pipeline's stage has the pipeline's definition, which is no new version of the agent's own.
"""

from collections import defaultdict
from contextlib import suppress
from typing import cast

from fleet.core.plans import Agent, Definition, Target, TargetKind
from fleet.project.freezing import children
from fleet.service.admin.versions import list_versions
from fleet.service.caller import Caller
from fleet.store.codec import Unreadable
from fleet.store.definitions import short_hash
from fleet.views.definitions import Version, VersionLine


async def version_lines(caller: Caller) -> list[VersionLine]:
    """By name, with a plan's own line first."""
    versions, sharing = await list_versions(caller), defaultdict(list)
    for version in versions:
        sharing[version["definition"]].append(version)
    definitions, owners = caller.fleet.definitions, dict[str, list[Version]]()
    for digest in await definitions.of_versions():
        if (shared := sharing[short_hash(digest)])[1:]:
            with suppress(Unreadable):
                owners[short_hash(digest)] = _owners(await definitions.get(digest), shared)
    lines: dict[tuple[str, str, str], list[Version]] = defaultdict(list)
    for version in versions:
        own = owners.get(version["definition"])
        within = own[0]["name"] if own and version not in own else ""
        lines[version["name"], version["kind"], within].append(version)
    return [VersionLine(*key, lines[key]) for key in sorted(lines)]


def _owners(definition: Definition, sharing: list[Version]) -> list[Version]:
    """Of the versions that have one definition, those that it was frozen for: they can start all the others."""
    targets = [Target(cast(TargetKind, version["kind"]), version["name"]) for version in sharing]
    return [v for v, own in zip(sharing, targets, strict=True) if _reach(definition, own) >= set(targets)]


def _reach(definition: Definition, start: Target) -> set[Target]:
    found, pending = set[Target](), [start]
    while pending:
        if (target := pending.pop()) in found or not definition.has(target):
            continue
        found.add(target)
        plan = definition.plan(target)
        pending += children(plan)
        pending += (Target("agent", name) for name in (plan.subagents if isinstance(plan, Agent) else ()))
        pending += (Target("pipeline", name) for name in plan.pipelines)
    return found
