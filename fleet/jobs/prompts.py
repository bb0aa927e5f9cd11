"""Finds the slips in a prompt that would send the same words for every row."""

import os.path
import re

from fleet.core.jobs import Job
from fleet.core.suggestions import quoted
from fleet.core.templates import placeholders
from fleet.errors import Refused
from fleet.jobs.field_names import field_name

# {text}, ${text}, {text}}, $text, %(text)s and <text>, as other languages write a hole.
_OTHER_HOLES = re.compile(r"\$?\{+\s*([^{}\"']*?)\s*\}+|\$(\w+)|%\((\w+)\)s|\A[^<]*<(\w+)>[^<]*\Z")
_OWN_HOLES = re.compile(r"\{\{[^{}]*[^{}\s][^{}]*\}\}")
_FILE_NAME = re.compile(r"@?\S+\.(txt|md|prompt|j2|jinja2?|tmpl|ya?ml)", re.IGNORECASE)


def refuse_a_file_name(text: str, option: str, remedy: str) -> None:
    name = text.strip()
    is_path = "/" in name and os.path.isfile(name)  # noqa: PTH113 - Path's raises for a long text
    if is_path or _FILE_NAME.fullmatch(name):
        raise Refused(f"{option} takes the text itself, and {quoted(name)} is a file's name. {remedy}")


def check_prompt(prompt: str, job: Job, option: str) -> str | None:
    """Refuses a plain slip, judging by one of the jobs. Returns a warning for what may be one."""
    columns = list(job.input) if isinstance(job.input, dict) else ["input"]
    by_name, reads = {field_name(name): name for name in ("input", *columns)}, placeholders(prompt)
    example = "{{" + next(iter(columns), "input") + "}}"
    if not prompt.strip():
        raise Refused(f"{option} is empty. Write one such as 'Classify: {example}', or leave it out.")
    for hole in _OTHER_HOLES.finditer(_OWN_HOLES.sub("", prompt)):
        name = next(group for group in hole.groups() if group is not None)
        column = by_name.get(field_name(name))
        is_lone_word = hole[1] is not None and re.fullmatch(r"\w*", name) and not (reads or job.attachments)
        meant = "{{" + column + "}}" if column else example
        if not reads and (column or is_lone_word):
            raise Refused(
                f"{option} reads no column, so every row would be sent the same words. "
                f"Put a column's name in double braces: {meant}. Nothing was submitted."
            )
        if column and hole[1] is not None:
            return (
                f"{option} has {quoted(hole[0])}, which is sent as it is. To read the column, write {meant}."
            )
    if reads or job.attachments:
        return None
    return f"{option} reads no column, so every row is sent the same words. To read one, write {example}."
