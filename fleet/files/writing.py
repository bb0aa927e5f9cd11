"""Results go out in one pass, to a file that is either the old one or the whole new one."""

import gzip
import io
import os
import secrets
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Literal, TypeAlias, cast

from fleet.core.jobs import Result
from fleet.core.values import Json, to_json
from fleet.errors import FleetError, Refused
from fleet.files.folders import covers, first_part, is_many_files
from fleet.files.provider_rows import anthropic_row, openai_row
from fleet.files.result_table import ResultTable, write_csv
from fleet.views.wording import counted

OutputFormat: TypeAlias = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet", "openai", "anthropic"]
Rows: TypeAlias = Iterable[tuple[Result, Json]]  # each result with its job's input

_TABLES = ("csv", "tsv", "xlsx", "parquet")
_ROW_SHAPES: dict[str, Callable[[Result], Json]] = {
    "jsonl": Result.to_row,
    "json": Result.to_row,
    "openai": openai_row,
    "anthropic": anthropic_row,
}
_BY_EXTENSION = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"} | {f".{t}": t for t in _TABLES}
_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1


@dataclass(frozen=True, slots=True)
class WriteOptions:
    format: OutputFormat | None = None  # None goes by the extension, and gives JSON Lines on a stream
    keep_input: bool = False
    raw_csv: bool = False  # leaves text that a spreadsheet would take for a formula as it is
    output_schema: Json = None  # gives Parquet's output columns their types
    source: Path | None = None  # if it is Parquet, it gives the input columns theirs
    expect: str | None = None  # the gold column, which is put back beside a kept input
    tell: Callable[[str], None] = lambda _: None  # hears of any change to the values

    def is_typed(self, out: Path | None) -> bool:
        return _format(out, self) == "parquet"


def check_output(out: Path | None, source: Path | None, options: WriteOptions) -> None:
    """Refuse now what would otherwise fail, or destroy the input, after the jobs were paid for."""
    kind = _format(out, options)
    if kind == "parquet":
        import_module("fleet.files.parquet")  # which refuses if pyarrow is missing
    if source and out and is_many_files(source) and covers(source, out):
        raise Refused(f"{out} would be one of the jobs in {source} next time. Write the results elsewhere.")
    target = _status(_STANDARD_OUTPUT if out is None or _is_standard_output(out) else out)
    given = _status(source or _STANDARD_INPUT)
    if target and given and stat.S_ISREG(target.st_mode) and os.path.samestat(target, given):
        raise Refused(f"{out or 'Standard output'} is the file of jobs. Write the results to another file.")
    if out is None or _is_standard_output(out):
        if kind in ("xlsx", "parquet") and sys.stdout.isatty():
            raise Refused(f"A terminal cannot show {kind}. Give --out results.{kind}.")
        return
    if target and stat.S_ISDIR(target.st_mode):
        raise Refused(f"{out} is a folder. Give --out a file, such as {out / 'results.jsonl'}.")
    if target and not os.access(out, os.W_OK):
        raise Refused(f"{out} is read-only. Change that, or give --out another file.")
    if not _is_stream(out):
        try:
            with suppress(FileNotFoundError):
                out.stat()  # fails for a name that is too long, or a loop of links
            with _draft_beside(Path(os.path.realpath(out))):
                pass
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            cause = "its folder does not exist" if missing else error.strerror
            raise Refused(
                f"Cannot write {out}: {cause}. Give --out a file in a folder you can write to."
            ) from None


def write_results(rows: Rows, out: Path | None, options: WriteOptions) -> int:
    """Write to a file, or to standard output for None. Returns the number of rows."""
    kind = _format(out, options)
    count = 0

    def numbered() -> Rows:
        nonlocal count
        for row in rows:
            count += 1
            yield row

    try:
        with _opened(out) as stream:
            if kind in _TABLES:
                _write_table(numbered(), stream, kind, options)
            else:
                _write_json(numbered(), stream, kind, options)
    except BrokenPipeError:
        raise  # the reader has seen enough, as `head` does
    except OSError as error:
        raise FleetError(
            f"Cannot write {out or 'standard output'}: {error.strerror or error}. "
            "The results are kept: write them again with fleet results."
        ) from error
    return count


def _format(out: Path | None, options: WriteOptions) -> str:
    chosen = options.format
    if chosen and chosen not in (*_ROW_SHAPES, *_TABLES):
        raise Refused(f"--format must be one of {', '.join([*_ROW_SHAPES, *_TABLES])}.")
    implied = _BY_EXTENSION.get(Path(out.name.lower().removesuffix(".gz")).suffix) if out else None
    if chosen and implied and chosen != implied and (chosen in _TABLES or implied in _TABLES):
        raise Refused(f"--format {chosen} does not fit the name {out}. Change one of them.")
    if out and not (chosen or implied or _is_stream(out)):
        raise Refused(
            f"The name {out} does not say what to write. End it with {', '.join(_BY_EXTENSION)} "
            "(and .gz to compress), or give --format."
        )
    return chosen or implied or "jsonl"


def _write_json(rows: Rows, stream: IO[bytes], kind: str, options: WriteOptions) -> None:
    shape = _ROW_SHAPES[kind]
    lines = (
        _json_line({**shape(result), "input": given} if options.keep_input else shape(result))
        for result, given in rows
    )
    if kind != "json":
        for line in lines:
            stream.write(line + b"\n")
        return
    stream.write(b"[")
    for index, line in enumerate(lines):
        stream.write((b",\n" if index else b"\n") + line)
    stream.write(b"\n]\n")


def _json_line(row: dict[str, Json]) -> bytes:
    text = to_json(row)
    if not text.isascii():  # JSON allows these in a string, but many readers end a line at them
        text = text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").replace("\x85", "\\u0085")
    return text.encode()


def _write_table(rows: Rows, stream: IO[bytes], kind: str, options: WriteOptions) -> None:
    with tempfile.TemporaryFile() as spool:
        fields = (options.output_schema or {}).get("properties") or ()
        table = ResultTable(
            rows, spool, keep_input=options.keep_input, output_fields=fields, gold=options.expect
        )
        if kind == "parquet":
            from fleet.files.parquet import write_parquet

            write_parquet(table, stream, options.output_schema, options.source and first_part(options.source))
            return
        if kind == "xlsx":
            from fleet.files.xlsx_writer import write_xlsx

            write_xlsx(table.header, table, stream)
            return
        text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
        try:
            changed = write_csv(
                table.header, table, text, "\t" if kind == "tsv" else ",", raw=options.raw_csv
            )
        finally:
            text.detach()
    if changed:
        options.tell(
            f"{counted(changed, 'cell')} gained a leading ' so that a spreadsheet will not run the text as a formula. "
            "To write it unchanged, add --raw-csv."
        )


@contextmanager
def _opened(out: Path | None) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream: IO[bytes]
        if out is None or _is_standard_output(out):
            sys.stdout.flush()
            stream = sys.stdout.buffer
            stack.callback(stream.flush)
        else:
            stream = stack.enter_context(out.open("wb") if _is_stream(out) else _replacing(out))
        if out and out.suffix.lower() == ".gz":
            packed = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
            stream = cast(IO[bytes], packed)
        yield stream


@contextmanager
def _replacing(out: Path) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(out))  # a link stays a link
    with _draft_beside(target) as (draft, stream):
        if old := _status(target):
            draft.chmod(stat.S_IMODE(old.st_mode))
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        draft.replace(target)


@contextmanager
def _draft_beside(target: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    draft = target.with_name(f".fleet-{secrets.token_hex(6)}.part")
    with draft.open("xb", buffering=2**20) as stream:
        try:
            yield draft, stream
        finally:
            draft.unlink(missing_ok=True)


def _status(file: Path | int) -> os.stat_result | None:
    try:
        return os.fstat(file) if isinstance(file, int) else file.stat()
    except OSError:
        return None


def _is_standard_output(out: Path | None) -> bool:
    return str(out) in ("-", "/dev/stdout", "/dev/fd/1")


def _is_stream(out: Path) -> bool:
    """Whether it is written in place. Replacing the file behind a descriptor would miss its reader."""
    found = _status(out)
    is_descriptor = str(out).startswith(("/dev/fd/", "/dev/stderr", "/proc/"))
    return _is_standard_output(out) or (
        found is not None and (is_descriptor or not stat.S_ISREG(found.st_mode))
    )
