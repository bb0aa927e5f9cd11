"""Parquet keeps its types through a job's JSON, and outputs get those of their schema."""

import datetime as dt
import io
import tracemalloc
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.core.jobs import Result
from fleet.errors import Refused
from fleet.files import result_table
from fleet.files.reading import read_jobs
from fleet.files.records import ReadOptions
from fleet.files.writing import WriteOptions, write_results

TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
MOMENTS = st.integers(-(2**62), 2**62)
SCALARS = st.sampled_from(
    [
        (pa.string(), TEXT),
        (pa.large_string(), TEXT),
        (pa.binary(), st.binary(max_size=8)),
        (pa.bool_(), st.booleans()),
        (pa.int8(), st.integers(-128, 127)),
        (pa.uint64(), st.integers(0, 2**64 - 1)),
        (pa.float32(), st.floats(width=32, allow_nan=False)),
        (pa.float64(), st.floats(allow_nan=False)),
        (pa.date32(), st.dates()),
        (pa.timestamp("us"), st.datetimes()),
        (pa.timestamp("ns", "UTC"), MOMENTS),
        (pa.timestamp("ns", "Europe/Amsterdam"), MOMENTS),
        (pa.time64("ns"), st.integers(0, 86_400 * 10**9 - 1)),
        (pa.time32("ms"), st.integers(0, 86_400_000 - 1)),
        (pa.duration("us"), MOMENTS),
        (pa.decimal128(38, 10), st.integers(-(10**27), 10**27).map(lambda n: Decimal(n).scaleb(-10))),
    ]
)


def nullable(values):
    return st.none() | values


def nested(inner):
    lists = inner.map(lambda of: (pa.list_(of[0]), st.lists(nullable(of[1]), max_size=3)))
    maps = inner.map(lambda of: (pa.map_(pa.string(), of[0]), st.lists(st.tuples(TEXT, of[1]), max_size=2)))
    structs = st.dictionaries(st.sampled_from(["a", "b.c", "é"]), inner, min_size=1).map(
        lambda of: (
            pa.struct({name: kind for name, (kind, _) in of.items()}),
            st.fixed_dictionaries({name: nullable(values) for name, (_, values) in of.items()}),
        )
    )
    return lists | structs | maps


@st.composite
def tables(draw):
    rows, columns = (
        draw(st.integers(1, 4)),
        draw(st.lists(st.recursive(SCALARS, nested, max_leaves=3), max_size=3)),
    )
    cells = {
        f"c{n}": pa.array(draw(st.lists(nullable(values), min_size=rows, max_size=rows)), kind)
        for n, (kind, values) in enumerate(columns)
    }
    return pa.table({"text": ["some"] * rows, **cells})


def saved(table):
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


def through_jobs(table, folder):
    source, out = folder / "in.parquet", folder / "out.parquet"
    pq.write_table(table, source)
    rows = [(Result(row.id, "r", "succeeded"), row.job.input) for row in read_jobs(source, ReadOptions())]
    write_results(rows, out, WriteOptions(keep_input=True, source=source))
    return pq.read_table(out).select(table.column_names), pq.read_table(source)


def written(folder, outputs, schema=None):
    rows = [(Result(str(n), "r", "succeeded", output=output), None) for n, output in enumerate(outputs)]
    write_results(rows, folder / "out.parquet", WriteOptions(output_schema=schema))
    return pq.read_table(folder / "out.parquet")


@given(tables())
@settings(max_examples=80, derandomize=True, deadline=None, database=None)
def test_the_inputs_columns_come_back_with_their_types_and_values(tmp_path_factory, table):
    back, source = through_jobs(table, tmp_path_factory.getbasetemp())
    assert back.equals(source)


def test_categories_uuids_and_nan_come_back_too(tmp_path):
    table = pa.table(
        {
            "kind": pa.array(["a", None]).dictionary_encode(),
            "key": pa.array([UUID(int=7).bytes, None], pa.uuid()),
            "pair": pa.array([[1.5, 2], [3, 4]], pa.list_(pa.float32(), 2)),
            "score": [float("nan"), None],
        }
    )
    back, source = through_jobs(table, tmp_path)
    assert back.schema.types == source.schema.types
    assert repr(back.to_pylist()) == repr(source.to_pylist())


def echoed(source, out, suffix=""):
    rows = [(Result(r.id + suffix, "r", "succeeded"), r.job.input) for r in read_jobs(source, ReadOptions())]
    write_results(rows, out, WriteOptions(keep_input=True, source=source))
    return pd.read_parquet(out)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 40, 10, name="row"),
        pd.Index([5, 5, 2]),
        pd.Index([3, -1, 2], name="id"),
        pd.MultiIndex.from_arrays([list("aab"), pd.to_datetime(["2026-01-01"] * 3)], names=["k", None]),
    ],
    ids=["range", "repeated", "id", "multiple"],
)
def test_a_file_from_pandas_comes_back_with_its_index_and_types(tmp_path, index):
    columns = {"n": pd.array([1, None, 3], "Int64"), "kind": pd.Categorical(list("xyx")), "cost": [1, 2, 3]}
    frame = pd.DataFrame(columns, index)
    frame.to_parquet(tmp_path / "in.parquet")
    back = echoed(tmp_path / "in.parquet", tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(back[["n", "kind", "input.cost"]].set_axis(list(frame), axis=1), frame)


def test_ids_are_whole_numbers_again_unless_they_have_become_text(tmp_path):
    pd.DataFrame({"id": pd.array([7, 2], "Int32"), "text": "a"}).to_parquet(source := tmp_path / "in.parquet")
    assert echoed(source, tmp_path / "out.parquet").id.equals(pd.Series([7, 2], dtype="Int32"))
    assert list(echoed(source, tmp_path / "out.parquet", "#1").id) == ["7#1", "2#1"]


def test_a_folder_of_parquet_files_is_one_table_with_its_partitions_as_columns(tmp_path):
    days = [dt.date(2026, 1, n) for n in (1, 2, 3)]
    pq.write_to_dataset(pa.table({"day": days, "_shop": ["a/b", None, "a/b"]}), tmp_path / "t", ["_shop"])
    (tmp_path / "t" / "_SUCCESS").touch()
    (tmp_path / "t" / "_temporary").mkdir()
    (tmp_path / "t" / "_temporary" / "half.parquet").write_bytes(b"PAR1")
    for source in (tmp_path / "t", tmp_path / "t" / "**" / "*.parquet"):
        back = echoed(source, tmp_path / "out.parquet").fillna({"_shop": "none"})
        assert back[["id", "_shop", "day"]].to_numpy().tolist() == [
            ["1", "none", days[1]],
            ["2", "a/b", days[0]],
            ["3", "a/b", days[2]],
        ]
    (tmp_path / "t" / "last.parquet").write_bytes(b"PAR1")
    with pytest.raises(Refused, match=r'"last\.parquet": It cannot be read as Parquet'):
        list(read_jobs(tmp_path / "t", ReadOptions()))


def test_a_folder_that_is_not_plain_parquet_is_not_read_as_if_it_were(tmp_path):
    pq.write_table(pa.table({"text": ["since deleted"]}), tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    for source in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(Refused, match="Delta or Hudi table"):
            list(read_jobs(source, ReadOptions()))
    (tmp_path / "README.md").write_text("Tickets")
    assert "a glob of only .parquet files" in list(read_jobs(tmp_path, ReadOptions()))[1].fault


def test_a_model_is_shown_values_that_it_can_read(jobs):
    row = {
        "id": 7,
        "day": dt.date(2026, 1, 2),
        "at": dt.time(9, 30),
        "price": Decimal("0.00000010"),
        "who": {"name": "Ada", "tags": ["a", None]},
    }
    shown = {"day": "2026-01-02", "at": "09:30:00", "price": "0.00000010", "who": row["who"]}
    assert jobs(saved(pa.Table.from_pylist([row])), "renamed.csv", required_paths=("who.name",)) == [
        ("7", shown)
    ]


def test_a_file_that_is_cut_short_is_refused(read):
    with pytest.raises(Refused, match=r"cannot be read as Parquet.*Copy or write it again"):
        read(saved(pa.table({"text": ["a"]}))[:-20], "jobs.parquet")


class Line(pydantic.BaseModel):
    sku: str
    count: int


class Order(pydantic.BaseModel):
    label: str
    score: float
    due: dt.date | None
    lines: list[Line]
    urgent: bool | None


ORDER_TYPES = {
    "label": pa.string(),
    "score": pa.float64(),
    "due": pa.date32(),
    "lines": pa.list_(pa.struct({"sku": pa.string(), "count": pa.int64()})),
    "urgent": pa.bool_(),
}
LINES = st.lists(st.builds(Line, sku=TEXT, count=st.integers(-(2**63), 2**63 - 1)), max_size=2)


@given(
    st.lists(
        nullable(st.builds(Order, label=TEXT, score=st.integers(0, 5), lines=LINES)), min_size=1, max_size=3
    )
)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
def test_the_outputs_columns_have_the_schemas_types_whatever_the_rows_hold(tmp_path_factory, orders):
    outputs = [order and order.model_dump(mode="json") for order in orders]
    table = written(tmp_path_factory.getbasetemp(), outputs, Order.model_json_schema())
    assert {name: table.schema.field(name).type for name in ORDER_TYPES} == ORDER_TYPES
    expected = [order.model_dump() if order else dict.fromkeys(ORDER_TYPES) for order in orders]
    assert table.select(list(ORDER_TYPES)).to_pylist() == expected


@pytest.mark.parametrize(
    ("values", "schema", "kept"),
    [
        ([1, 2.5], {"type": "integer"}, [1.0, 2.5]),
        ([2**70, 1], {"type": "integer"}, [str(2**70), "1"]),
        ([2**60 + 1, 0.5], None, [str(2**60 + 1), "0.5"]),
        (["2026-01-02", "soon"], {"type": "string", "format": "date"}, ["2026-01-02", "soon"]),
        ([True, 1], None, ["true", "1"]),
        ([{}, {}], None, ["{}", "{}"]),
        ([[1], ["a"]], None, ["[1]", '["a"]']),
        (
            [{"a": 1}, {"a": 1, "b": 2}],
            {"type": "object", "properties": {"a": {"type": "integer"}}},
            [{"a": 1, "b": None}, {"a": 1, "b": 2}],
        ),
    ],
)
def test_a_value_that_its_type_cannot_hold_widens_the_column(tmp_path, monkeypatch, values, schema, kept):
    monkeypatch.setattr(result_table, "_CHUNK_BYTES", 1)
    table = written(
        tmp_path, [{"x": value} for value in values], {"type": "object", "properties": {"x": schema}}
    )
    assert table["x"].to_pylist() == kept


def test_a_reference_is_followed_by_its_whole_path(tmp_path):
    fields = {"a": {"type": "integer"}, "b": {"$ref": "#/properties/a"}}
    schema = {"type": "object", "properties": fields, "$defs": {"a": {"type": "string"}}}
    assert written(tmp_path, [{"a": 1, "b": 2}], schema)["b"].to_pylist() == [2]


def test_memory_does_not_grow_with_the_file(tmp_path):
    source = tmp_path / "in.parquet"
    pq.write_table(pa.table({"text": [f"{n} " + "x" * 20_000 for n in range(3000)]}), source)
    tracemalloc.start()
    rows = ((Result(row.id, "r", "succeeded"), row.job.input) for row in read_jobs(source, ReadOptions()))
    count = write_results(rows, tmp_path / "out.parquet", WriteOptions(keep_input=True, source=source))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000 and peak < 30e6  # of 60 MB
