"""The options that describe an agent on the command line, so that a table needs no project."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fleet.cli.job_files import text_in
from fleet.cli.options import TargetOptions, given
from fleet.core.json_text import InvalidJson, parse_json
from fleet.errors import Refused
from fleet.jobs.prompts import refuse_a_file_name
from fleet.project.declarations import Agent
from fleet.project.outputs import contract_keys
from fleet.project.project import BARE


def _own(description: str, metavar: str) -> Any:
    return Option(help=description, metavar=metavar, rich_help_panel="In place of --agent")


@dataclass(frozen=True)
class AgentOptions:
    system: Annotated[str | None, _own("The system prompt.", "TEXT")] = None
    schema: Annotated[
        str | None,
        _own("What each answer must fit: a JSON Schema's file, or MODULE:CLASS in Pydantic.", "FILE"),
    ] = None
    base_url: Annotated[
        str | None, _own("A server that speaks OpenAI's protocol and needs no key.", "URL")
    ] = None
    max_tokens: Annotated[int | None, _own("The longest reply.", "N")] = None
    temperature: Annotated[float | None, _own("How much the replies vary.", "T")] = None

    def options(self, what: TargetOptions) -> Any:
        """Those that say what runs the rows, as the service takes them."""
        if not (own := given(self)):
            return given(what)
        if named := what.agent or what.pipeline or what.sequence:
            flag = next(iter(own)).replace("_", "-")
            raise Refused(
                f"--{flag} is for a run with no agent. Set it in the file of {named}, or name none."
            )
        if self.system:
            refuse_a_file_name(self.system, "--system", f'Give --system "$(cat {self.system})".')
        keys = given(
            system_prompt=self.system,
            output=None if self.schema is None else _schema(self.schema),
            base_url=self.base_url,
            max_tokens=self.max_tokens,
            temperature=self.temperature,
            provider=what.provider,
            model=what.model,
        )
        agent = Agent(BARE.name, **keys)
        agent.place = Path("the command"), 1
        return given(replace(what, provider=None, model=None), agent=agent)


def _schema(name: str) -> Any:
    module, colon, member = name.rpartition(":")
    if colon and not Path(name).exists():
        return _class(module, member)
    try:
        schema = parse_json(text_in(Path(name), "--schema"))
    except InvalidJson as fault:
        raise Refused(f"--schema {name} is not JSON: {fault}. Give a JSON Schema, or MODULE:CLASS.") from None
    if not (
        isinstance(schema, dict)
        and schema.keys() & {"type", "properties", "enum", "anyOf", "oneOf", "allOf", "$ref"}
    ):
        raise Refused(
            f"--schema {name} is not a JSON Schema, so any answer would fit it. "
            'Write one such as {"type": "object", "properties": {"label": {"type": "string"}}}.'
        )
    return schema


def _class(module: str, member: str) -> Any:
    """`module` is a file's path, or a name that Python could import from this folder."""
    file = Path(module)
    folder, name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.resolve()))
    try:
        with redirect_stdout(sys.stderr):
            found = getattr(import_module(name), member)
    except Exception as error:  # a user's module can raise anything
        raise Refused(
            f"--schema cannot load {member} from {module}: {type(error).__name__}: {error}"
        ) from None
    finally:
        sys.path.remove(str(folder.resolve()))
    if contract_keys(found).get("validators"):
        raise Refused(
            f"{member} has validators of its own, and --schema gives a worker only the JSON Schema. Use fleet.map, "
            f'or declare fleet.Agent("NAME", output={member}) in a file under tools/ and give --agent NAME.'
        )
    return found
