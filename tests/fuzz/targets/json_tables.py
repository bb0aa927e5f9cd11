"""JSON and JSON Lines job files, and the JSON parser for all else that comes from outside."""

import json
from contextlib import suppress

from fleet.core.json_text import InvalidJson, parse_json, parse_json_or
from fleet.core.values import to_json
from fleet.files.json_tables import json_table_rows
from fleet.files.source import UnreadableFile
from tests.fuzz import NEXT
from tests.fuzz.sources import source_of, utf8

SEEDS = [
    '{"id": 1, "input": "a"}\r\n{"input": NaN},\n{broken\n{\n  "input": [1e3, "\\ud83d"]\n}\n',
    '[{"input": "a"}, {"a": 1, "a": 2},]',
    '{"requests": [{"custom_id": "a", "params": {}}]}',
    '{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}',
    '{"columns": ["a"], "index": ["x"], "data": [[1]]}',
    '{"a": [1, 2], "b": [3, 4], "c": 5}',
    '{"page": {"n": 1, "rows": [{"a": 1}]}, "schema": {"fields": []}, "data": []}',
    NEXT.join(["12345678901234567890123", "-1.5e-7", "true", "a\u2028b"]),
]


def read(text: str) -> None:
    with suppress(InvalidJson):
        data = parse_json(text)
        assert parse_json(to_json(data)) == data
    for options in (utf8(), utf8(rows_key="page.rows")):
        with suppress(UnreadableFile):
            list(json_table_rows(source_of(text, ".json"), options))


def round_trip(text: str) -> None:
    """Rows read back the same in each layout."""
    rows = [
        {"id": number, "input": parse_json_or(part, part)} for number, part in enumerate(text.split(NEXT))
    ]
    rows.append({"input": text})
    for written, options in (
        ("\n".join(map(to_json, rows)), utf8()),
        ("\r\n".join(json.dumps(row, indent=2) for row in rows), utf8()),
        (json.dumps(rows), utf8()),
        (to_json({"first": rows[0], "page": {"rows": rows}}), utf8(rows_key="page.rows")),
    ):
        found = json_table_rows(source_of(written, ".json"), options)
        assert [(row.data, row.fault) for row in found] == [(row, None) for row in rows]
