"""The options that say how a file of jobs is read and how its results are written."""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fleet.cli.output import say
from fleet.core.decoding import UNDECODED
from fleet.core.templates import placeholders
from fleet.errors import Refused
from fleet.files.reading import Row, read_input_file, read_jobs
from fleet.files.records import InputFormat, ReadOptions
from fleet.files.source import decoded_file
from fleet.files.writing import OutputFormat, WriteOptions, check_output
from fleet.jobs.prompts import refuse_a_file_name
from fleet.jobs.rows import RowDefaults
from fleet.project.project import BARE


def _reading(description: str, **details: Any) -> Any:
    return Option(help=description, rich_help_panel="Reading the file", **details)


def text_in(path: Path, option: str) -> str:
    """The same text however the file was saved, so that saving it again does not change a definition."""
    try:
        text = decoded_file(path.read_bytes(), None, lambda guess: say(f"{path}: {guess}"))
    except OSError as error:
        raise Refused(
            f"{option} {path}: {error.strerror}. Give the path of a file that you can read."
        ) from None
    if UNDECODED in text or "\0" in text:
        raise Refused(f"{option} {path}: It has bytes that are not text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text).strip()


@dataclass(frozen=True)
class JobFile:
    jobs: Annotated[
        str | None,
        Argument(
            metavar="JOBS",
            help="JSON Lines, JSON, CSV, TSV, xlsx or Parquet; a folder or a quoted glob; - is standard input.",
        ),
    ] = None
    input: Annotated[Path | None, _reading("One job, from a YAML or JSON file, in place of JOBS.")] = None
    prompt: Annotated[str | None, _reading('Makes each message from its row: "Classify: {{text}}".')] = None
    prompt_file: Annotated[Path | None, _reading("The same, from a file.")] = None
    attach: Annotated[
        list[str] | None, _reading("Send the images or PDFs that this column names.", metavar="COLUMN")
    ] = None
    expect: Annotated[
        str | None, _reading("Keep this column of right answers from the model.", metavar="COLUMN")
    ] = None
    limit: Annotated[int | None, _reading("Read as if the file ended after this many rows.", min=1)] = None
    id_column: Annotated[str | None, _reading("The column that holds the id.")] = None
    tenant_column: Annotated[str | None, _reading("The column that holds the tenant.")] = None
    pii_columns: Annotated[
        str | None, _reading("Columns of personal data, with commas. Switches masking on.")
    ] = None
    input_format: Annotated[InputFormat | None, _reading("Where the name and content do not say.")] = None
    encoding: Annotated[str | None, _reading("Such as cp1250, where it cannot be told.")] = None
    delimiter: Annotated[str | None, _reading("A character, `tab` or `none`, where it cannot be told.")] = (
        None
    )
    sheet: Annotated[str | None, _reading("The workbook's sheet.")] = None
    header_row: Annotated[int | None, _reading("The line of the column names; 0 for none.", min=0)] = None
    rows_key: Annotated[str | None, _reading("The key that holds a JSON object's rows.", metavar="KEY")] = (
        None
    )

    @cached_property
    def template(self) -> str | None:
        """The prompt, whichever way it was given."""
        if self.prompt is not None and self.prompt_file:
            raise Refused("Give --prompt or --prompt-file, but not both.")
        if self.prompt:
            refuse_a_file_name(self.prompt, "--prompt", "Use --prompt-file.")
        return text_in(self.prompt_file, "--prompt-file") if self.prompt_file else self.prompt

    @property
    def path(self) -> Path | None:
        """None is standard input."""
        if (self.jobs is None) == (self.input is None):
            raise Refused("Give a file of jobs (or - for standard input), or one job with --input FILE.")
        return self.input or (None if self.jobs == "-" else Path(self.jobs or ""))

    @property
    def shown(self) -> str:
        return str(self.path or "standard input")

    def rows(self, defaults: RowDefaults) -> Iterable[Row]:
        if self.path and self.input:
            if self.attach or self.expect:
                raise Refused(
                    "--attach and --expect name columns of a table, and --input is one job. Give JOBS."
                )
            return [read_input_file(self.input, defaults)]
        options = ReadOptions(
            defaults,
            id_column=self.id_column,
            tenant_column=self.tenant_column,
            pii_columns=tuple(name.strip() for name in (self.pii_columns or "").split(",") if name.strip()),
            limit=self.limit,
            required_paths=tuple(placeholders(self.template)),
            expect=self.expect,
            attach=tuple(self.attach or ()),
            rows_key=self.rows_key,
            input_format=self.input_format,
            encoding=self.encoding,
            delimiter=self.delimiter,
            sheet=self.sheet,
            header_row=self.header_row,
            tell=lambda choice: say(f"{self.shown}: {choice}"),
        )
        return read_jobs(self.path, options)

    def default_batch(self, defaults: RowDefaults) -> str:
        """The same for the same file, target and tenant, which is what lets the same command go on."""
        path = self.path
        if path is None or (path.exists() and not (path.is_file() or path.is_dir())):  # such as a pipe
            return f"stdin-{secrets.token_hex(4)}"
        target = None if defaults.target == BARE else defaults.target  # which the options describe
        identity = f"{path.resolve()}|{target}|{defaults.tenant}".encode(errors="surrogateescape")
        stem = re.sub(r"[^\w-]+", "-", path.name.partition(".")[0], flags=re.ASCII)[:30].strip("-")
        return f"{stem or 'batch'}-{hashlib.sha256(identity).hexdigest()[:8]}"


@dataclass(frozen=True)
class ResultFile:
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="FILE",
            help=".jsonl, .json, .csv, .tsv, .xlsx or .parquet; else standard output.",
        ),
    ] = None
    format: Annotated[
        OutputFormat | None,
        Option(help="In place of the extension's; the last two are those providers' batch results."),
    ] = None
    keep_input: Annotated[bool, Option("--keep-input", help="Put each row's input beside its result.")] = (
        False
    )
    raw_csv: Annotated[
        bool, Option("--raw-csv", help="Leave text that a spreadsheet would take for a formula as it is.")
    ] = False

    @property
    def path(self) -> Path | None:
        return None if self.out == Path("-") else self.out

    def checked(self, source: Path | None, expect: str | None = None) -> WriteOptions:
        options = WriteOptions(
            self.format, self.keep_input, self.raw_csv, source=source, expect=expect, tell=say
        )
        check_output(self.path, source, options)
        return options
