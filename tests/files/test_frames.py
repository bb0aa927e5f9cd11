"""Frames keep their own columns and index, and gain columns of the output's types."""

import datetime as dt
import enum
import json
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel

from fleet.client.rows import batch_rows, frame_in, job_rows
from fleet.core.jobs import Result
from fleet.core.templates import message_text, placeholders
from fleet.core.values import to_json
from fleet.files.frame_columns import output_columns, result_columns
from fleet.files.frames import Frame
from fleet.files.records import ReadOptions
from fleet.jobs.checking import plain_json

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)

TEXT = st.text("aé =\n😀", max_size=4)
WHOLE = st.integers(-(2**63), 2**63 - 1)
DAYS = st.dates(dt.date(1900, 1, 1), dt.date(2200, 1, 1))
TIMES = st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1))
MONEY = st.decimals(-(10**20), 10**20, places=2)
CELLS = {
    "text": (pa.string(), TEXT),
    "count": (pa.int64(), WHOLE),
    "day": (pa.date32(), DAYS),
    "at": (pa.timestamp("us"), TIMES),
    "price": (pa.decimal128(30, 2), MONEY),
    "tags": (pa.list_(pa.string()), st.lists(st.none() | TEXT, max_size=2)),
    "place": (
        pa.struct({"city": pa.string(), "since": pa.date32()}),
        st.fixed_dictionaries({"city": TEXT, "since": DAYS}),
    ),
}
KINDS = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


class Mood(enum.Enum):
    GLAD = "glad"


class Line(BaseModel):
    due: dt.date | None
    amount: Decimal


class Answer(BaseModel):
    label: Literal["a", "b"] = Field(alias="Label")
    mood: Mood
    n: int | None
    share: float
    sure: bool
    seen: dt.datetime
    lines: list[Line]
    first: Line | None


LINES = st.builds(Line, due=st.none() | DAYS, amount=MONEY)
ANSWERS = st.fixed_dictionaries(
    {
        "Label": st.sampled_from("ab"),
        "mood": st.just("glad"),
        "n": st.none() | WHOLE,
        "share": st.floats(allow_nan=False),
        "sure": st.booleans(),
        "seen": TIMES.map(lambda at: at.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))),
        "lines": st.lists(LINES, max_size=2),
        "first": st.none() | LINES,
    }
).map(Answer.model_validate)
ROWS = st.fixed_dictionaries({name: st.none() | cells for name, (_, cells) in CELLS.items()})


def extended(frame, outputs, schema):
    results = [Result("1", "run", "failed" if output is None else "succeeded") for output in outputs]
    return Frame.of(frame).extended(output_columns(outputs, schema), result_columns(results))


def records(frame):
    if isinstance(frame, pd.DataFrame):
        return frame.astype(object).where(frame.notna(), None).to_dict("records")
    return frame.to_pylist() if isinstance(frame, pa.Table) else frame.to_dicts()


@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(pairs=st.lists(st.tuples(ROWS, st.none() | ANSWERS), max_size=4))
def test_a_frame_comes_back_unchanged_with_the_models_types(kind, pairs):
    rows, answers = [row for row, _ in pairs], [answer for _, answer in pairs]
    frame = KINDS[kind](pa.Table.from_pylist(rows, pa.schema({name: t for name, (t, _) in CELLS.items()})))
    if isinstance(frame, pd.DataFrame):
        frame.index = pd.MultiIndex.from_arrays([["k"] * len(rows), [n // 2 for n in range(len(rows))]])
    as_json = json.dumps(
        rows, default=lambda cell: str(cell) if isinstance(cell, Decimal) else cell.isoformat()
    )
    assert plain_json(list(Frame.of(frame).rows(list(CELLS)))) == json.loads(
        as_json.replace('"-0.00"', '"0.00"')
    )

    found, fields = extended(frame, answers, Answer), list(Answer.model_fields)
    assert type(found) is type(frame)
    assert Frame.of(found).names == [*CELLS, *fields, "status", "error", "cost", "run_id"]
    if isinstance(frame, pd.DataFrame):
        pd.testing.assert_frame_equal(found[list(CELLS)], frame)
        added, types = found[fields], [str(each) for each in found[fields].dtypes]
        assert types == [
            "string",
            "string",
            "Int64",
            "Float64",
            "boolean",
            "datetime64[us, UTC]",
            "object",
            "object",
        ]
    else:
        assert found.select(list(CELLS)).equals(frame)
        added = found.select(fields)
        types = pl.DataFrame(added).dtypes
        assert types[:6] == [pl.String, pl.String, pl.Int64, pl.Float64, pl.Boolean, pl.Datetime("us", "UTC")]
        assert [field.dtype.base_type() for field in types[7].fields] == [pl.Date, pl.Decimal]
        assert types[6].inner.base_type() == pl.Struct
    assert records(added) == [
        a.model_dump() | {"mood": "glad"} if a else dict.fromkeys(fields) for a in answers
    ]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("outputs", "schema", "wanted"),
    [
        (["text", None], None, ["text", None]),
        ([1, 2.5], None, [1.0, 2.5]),
        ([1, "1"], None, ["1", '"1"']),
        ([2**70, 1], {"type": "integer"}, [str(2**70), "1"]),
        ([RootModel[list[int]]([1]), None], RootModel[list[int]], [[1], None]),
    ],
)
def test_an_output_with_no_fields_is_one_column_and_json_text_where_no_type_holds_it(
    make, outputs, schema, wanted
):
    assert [row["output"] for row in records(extended(make({"a": [1, 2]}), outputs, schema))] == wanted


def test_a_field_has_the_type_that_its_reference_leads_to_anywhere_in_the_schema():
    fields = {"a": {"$ref": "#/definitions/count"}, "b": {"$ref": "#/properties/a"}}
    schema = {"type": "object", "properties": fields, "definitions": {"count": {"type": "integer"}}}
    found = extended(pa.table({"text": ["x"]}), [None], schema)
    assert found.select(["a", "b"]).schema.types == [pa.int64(), pa.int64()]


def test_no_column_is_ever_replaced():
    frame = pd.DataFrame({0: ["a"], "label": ["gold"], "cost": [3]})
    found = extended(frame, [{"label": "x", "label_2": "y", "status": "z"}], None)
    assert list(found) == [
        0,
        "label",
        "cost",
        "label_3",
        "label_2",
        "status_2",
        "status",
        "error",
        "cost_2",
        "run_id",
    ]
    assert list(found.iloc[0])[:7] == ["a", "gold", 3, "x", "y", "z", "succeeded"] and len(frame.columns) == 3


def test_a_programs_values_become_json():
    cells = [
        float("nan"),
        np.float32("nan"),
        pd.NaT,
        pd.NA,
        np.datetime64("NaT", "ns"),
        np.int8(3),
        np.True_,
        Mood.GLAD,
    ]
    cells += [
        np.array([[1.5, np.nan]]),
        np.array(["2024-01-31"], "M8[ns]"),
        pd.Timestamp("2024-01-31", tz="UTC"),
    ]
    assert plain_json(next(job_rows([{"input": cells}]))["input"]) == [
        *[None] * 5,
        *(3, True, "glad", [[1.5, None]], ["2024-01-31T00:00:00"], "2024-01-31T00:00:00+00:00"),
    ]


def test_a_gap_in_a_column_of_integers_does_not_change_its_other_rows():
    frame = pd.DataFrame({"order": [1042, None], "price": [2.5, 1e300]})
    assert [to_json(row["input"]) for row in job_rows(frame)] == [
        '{"order":1042,"price":2.5}',
        '{"order":null,"price":1e+300}',
    ]


@pytest.mark.parametrize(("prompt", "message"), [(None, "a"), ("{{input}}!", "a!"), ("{{text}}?", "a?")])
def test_a_named_series_gives_its_values(prompt, message):
    series, options = pd.Series(["a"], name="text"), ReadOptions(required_paths=tuple(placeholders(prompt)))
    [row] = batch_rows(series, frame_in(series), options)
    assert message_text(prompt, row.job.input) == message


def test_a_client_takes_a_frames_rows_and_not_its_column_names():
    assert list(job_rows(pl.DataFrame({"id": ["k"], "text": ["a"]}))) == [{"id": "k", "input": {"text": "a"}}]
    assert [row["input"] for row in job_rows(pd.Series(["a", "b"], name="text"))] == ["a", "b"]
