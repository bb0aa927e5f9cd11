"""Splitting and merging need no model, so they are tools."""

import re
from typing import Any

import fleet


@fleet.tool(kind="read")
def split_document(context: fleet.ToolContext) -> list[dict[str, Any]]:
    """Split the job's Markdown document at its `##` headings."""
    _, *parts = re.split(r"^## +(.+)$", context.input["document"], flags=re.MULTILINE)
    return [
        {"heading": heading, "paragraphs": body.strip().split("\n\n")}
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    ]


@fleet.tool(kind="read")
def merge_summaries(results: list[dict[str, Any]], context: fleet.ToolContext) -> str:
    """Join the results of studio_run into one digest."""
    lines = (result.get("output") or "(This section could not be summarized.)" for result in results)
    return "\n".join([context.input["title"], *(f"- {line}" for line in lines)])
