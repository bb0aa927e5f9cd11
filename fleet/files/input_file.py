"""A file that holds a single job's input, in YAML or JSON."""

import re
from itertools import islice
from pathlib import Path

from fleet.core.json_text import parse_json
from fleet.core.values import Json
from fleet.files.json_reader import json_rows
from fleet.files.records import ReadOptions
from fleet.files.source import UnreadableFile, open_source
from fleet.jobs.field_names import ROW_FIELDS, field_name
from fleet.project.problems import ProblemLog
from fleet.project.syntax import YamlTree, read_tree

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,20})?")


def job_row_in(path: Path, options: ReadOptions) -> Json:
    """The whole file is the input, unless it is plainly a job row: `input` among only Fleet's fields."""
    path.stat()  # for the usual message if it is not there
    read = _json_in if path.suffix.lower() in (".json", ".jsonl") else _yaml_in
    data = read(path, options)
    names = {field_name(key) for key in data} if isinstance(data, dict) else set()
    return data if names & {"input", "messages"} and names <= ROW_FIELDS else {"input": data}


def _json_in(path: Path, options: ReadOptions) -> Json:
    with open_source(path) as source:
        records = list(islice(json_rows(source, options), 2))
    for record in records:
        if record.fault:
            raise UnreadableFile(record.fault, record.line)
    if len(records) > 1:
        raise UnreadableFile("It holds more than one job. Give it as the file of jobs, without --input.")
    return records[0].data if records else None


def _yaml_in(path: Path, options: ReadOptions) -> Json:
    report = ProblemLog(path.parent)
    tree = read_tree(path, report)
    for problem in report.problems:
        if problem.severity == "error":
            raise UnreadableFile(problem.message, problem.line)
        options.tell(problem.message)
    return _value(tree) if tree else None


def _value(tree: YamlTree) -> Json:
    """Only what JSON would also write so is given a type: 007, no and 2026-01-02 stay text."""
    content = tree.content
    if isinstance(content, dict):
        return {key: _value(child) for key, child in content.items()}
    if isinstance(content, list):
        return [_value(child) for child in content]
    if not tree.plain:
        return content
    return parse_json(content) if _NUMBER.fullmatch(content) else _WORDS.get(content.lower(), content)
