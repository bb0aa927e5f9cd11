"""What a definition holds, how two differ, and how each version has fared."""

import difflib
import json
import re

import yaml
from yaml.emitter import ScalarAnalysis

from fleet.core.values import map_strings
from fleet.errors import NotFound, Refused
from fleet.service.caller import Caller
from fleet.store.codec import serialise
from fleet.store.definitions import short_hash
from fleet.store.versions import read_versions
from fleet.views.definitions import DefinitionDiff, ShownDefinition, Version

_HASH = re.compile(r"[0-9a-f]{4,24}")


class _Dumper(yaml.SafeDumper):
    """Writes a prompt line by line, so that a diff shows the line that changed."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def analyze_scalar(self, scalar: str) -> ScalarAnalysis:
        analysis: ScalarAnalysis = super().analyze_scalar(scalar)
        analysis.allow_block = True  # or one tab, or a space at a line's end, would put it all on one line
        return analysis


async def list_versions(caller: Caller, name: str | None = None) -> list[Version]:
    """By name, and each name's newest first."""
    caller.require_whole_fleet("see definitions")
    return [version for version in await read_versions(caller.store) if name in (None, version["name"])]


async def show_definition(caller: Caller, digits: str) -> ShownDefinition:
    """`digits` is its hash, or the start of it."""
    caller.require_whole_fleet("see definitions")
    digest = await _whole_hash(caller, digits.strip().lower())
    stored = serialise(await caller.fleet.definitions.get(digest))
    plans = map_strings(json.loads(stored), (await caller.secret_filter()).text)
    text = yaml.dump(plans, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)
    return {"definition": digest, "plans": plans, "text": text}


async def diff_definitions(caller: Caller, before: str, after: str) -> DefinitionDiff:
    old, new = await show_definition(caller, before), await show_definition(caller, after)
    names = short_hash(old["definition"]), short_hash(new["definition"])
    lines = difflib.unified_diff(old["text"].splitlines(), new["text"].splitlines(), *names, lineterm="")
    versions = await list_versions(caller)
    return {
        "before": names[0],
        "after": names[1],
        "lines": list(lines),
        "versions": [v for name in dict.fromkeys(names) for v in versions if v["definition"] == name],
    }


async def _whole_hash(caller: Caller, digits: str) -> str:
    listing = f"List them with: {caller.operation('definition list')}"
    if not _HASH.fullmatch(digits):
        raise Refused(
            f"{digits[:40]!r} is not a definition's hash, which is 4 to 24 hexadecimal digits.", listing
        )
    found = await caller.fleet.definitions.starting_with(digits)
    if not found:
        raise NotFound(f"There is no definition {digits}.", listing)
    if len(found) > 1:
        raise Refused(
            f"Several definitions begin with {digits}: {', '.join(found)}.", "Give more of the hash."
        )
    return found[0]
