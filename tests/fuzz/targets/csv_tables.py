"""CSV and TSV job files."""

import csv
import io
from contextlib import suppress

from fleet.files.csv_reader import csv_rows
from fleet.files.source import UnreadableFile
from tests.fuzz import NEXT
from tests.fuzz.sources import source_of, utf8

SEEDS = [
    'id,input\r\n1,"a, ""b""\nc"\r\n2,d\r\n',
    "Jobs for March\n\nname;city;\nAda;Leeds;\nBo;York;x\n",
    'sep=|\nid| text\n1| "a"\n',
    'id\tinput\n1\t"Yes," she said\n2\t"open\n3\tb\n',
    "Exported by,Accounts\n\n,a,b\n0,ada@example.com,Is it so?\n1,2,3\n\x1a",
    NEXT.join(["a", ' "b"', "c,d\r\n", "", "e;f", "\tg"]),
]


def read(text: str) -> None:
    for suffix, options in ((".csv", utf8()), ("", utf8(header_row=0))):
        with suppress(UnreadableFile):
            lines = [row.line for row in csv_rows(source_of(text, suffix), options)]
            assert lines == sorted(set(lines))


def round_trip(text: str) -> None:
    """What `csv` wrote reads back the same, with no option to say how it was written."""
    cells = text.replace("\0", "").split(NEXT)
    pairs = zip(cells[::2], [*cells[1::2], ""], strict=False)
    rows = [{"id": str(number), "input": one, "note": other} for number, (one, other) in enumerate(pairs)]
    for delimiter in ",;\t":
        file = io.StringIO()
        writer = csv.DictWriter(file, ["id", "input", "note"], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        found = list(csv_rows(source_of(file.getvalue(), ".csv"), utf8()))
        assert [(row.data, row.fault) for row in found] == [(row, None) for row in rows]
