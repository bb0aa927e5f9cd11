"""A job row becomes a Job. Files, the Python client and the HTTP API all come in by this one door.

A row has one of three shapes: Fleet's own, with `input` or `messages`; a request from a provider's
batch file; or any other object, which is itself the input. Nothing that a row says is ignored.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from fleet.core.jobs import DEFAULT_TENANT, NAME_RULE, Job, Wire, WireRequest, is_name
from fleet.core.limits import MAX_ROW_BYTES, NO_LIMITS
from fleet.core.plans import Target
from fleet.core.suggestions import quoted
from fleet.core.values import Json, well_formed
from fleet.errors import Refused
from fleet.jobs.checking import InvalidRow, plain_json, wrong
from fleet.jobs.field_names import ROW_FIELDS, by_field_name, field_name, is_input, read_id

_SIMPLEST = frozenset({"id", "input", "metadata"})
_REQUEST_FIELDS = ROW_FIELDS - {"id", "input", "messages"} | {"custom_id", "method", "url", "body", "params"}
_ENDPOINTS: dict[str, Wire] = {"chat/completions": "openai-chat", "responses": "openai-responses"}


@dataclass(frozen=True, slots=True)
class RowDefaults:
    """What the submitter says for every row."""

    target: Target | None = None  # a row's own wins
    tenant: str | None = None  # fixes it: a row that names another is invalid
    anonymize: bool = False
    workspace: str | None = None
    detectors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.tenant is not None and not is_name(self.tenant):
            raise Refused(f"{quoted(self.tenant)} cannot name a tenant. Use {NAME_RULE}.")


def parse_row(row: Json, defaults: RowDefaults, number: int) -> Job:
    """The job that a row describes, or InvalidRow. `number` is its id if it has none."""
    if type(row) is dict and (job := _text_job(row, defaults, number)):
        return job
    row = plain_json(row)
    if isinstance(row, str):
        row = {"input": row}
    elif not isinstance(row, dict):
        raise wrong("The row", row, 'an object such as {"input": "Hello"}')

    fields = row if "input" in row and row.keys() <= ROW_FIELDS else _fields_of(row)
    if fields.keys() <= _SIMPLEST and is_input(fields.get("input")):
        job_id = read_id(fields.get("id")) or str(number)
        return _simple_job(job_id, fields["input"], defaults, fields.get("metadata"))

    import fleet.jobs.models

    given, request = fleet.jobs.models.read_row(fields), fields.get("request")
    if not request:
        given.require_work()
    pii = given.personal_values() if given.pii else ()
    return Job(
        given.id or str(number),
        given.input,
        given.messages or (),
        request,
        tenant=_tenant(given.tenant, defaults),
        target=given.target() or defaults.target,
        session=given.session,
        limits=given.limits.to_limits() if given.limits else NO_LIMITS,
        anonymize=bool(defaults.anonymize or given.anonymize or pii),
        pii=pii,
        classification=given.classification,
        metadata=given.metadata,
        workspace=defaults.workspace,
        detectors=defaults.detectors,
    )


def _text_job(row: dict[Json, Json], defaults: RowDefaults, number: int) -> Job | None:
    """The commonest row, a text and perhaps an id, needs no copy. None leaves it to the full checks."""
    text, job_id = row.get("input"), row.get("id")
    if type(text) is not str or len(row) != 1 + ("id" in row) or not 0 < len(text) < MAX_ROW_BYTES // 8:
        return None
    if text.isspace() or not (job_id is None or type(job_id) is str):
        return None
    return _simple_job(read_id(job_id) or str(number), well_formed(text), defaults)


def _simple_job(job_id: str, given: Json, defaults: RowDefaults, metadata: Json = None) -> Job:
    return Job(
        job_id,
        given,
        tenant=defaults.tenant or DEFAULT_TENANT,
        target=defaults.target,
        anonymize=defaults.anonymize,
        metadata=metadata,
        workspace=defaults.workspace,
        detectors=defaults.detectors,
    )


def own_id(row: Json) -> str | None:
    """The id that a row gives itself, if it gives a usable one. The rest of the row may be invalid."""
    if not isinstance(row, dict | Mapping):
        return None
    found = row.get("id")
    if found is None:
        names = {field_name(key): item for key, item in row.items() if isinstance(key, str)}
        found = names.get("custom_id" if is_request(names) else "id")
    try:
        return read_id(found if found is None or type(found) is str else plain_json(found))
    except InvalidRow:
        return None


def _fields_of(row: dict[str, Json]) -> dict[str, Json]:
    """The row in Fleet's own shape, whichever shape it came in."""
    names = {field_name(key): item for key, item in row.items()}
    if is_request(names):
        fields = by_field_name(row, _REQUEST_FIELDS, "a batch request", 'Move it into "metadata".')
        return {**fields, "id": fields["custom_id"], "request": _request(fields)}
    if "input" in names or "messages" in names:
        remedy = 'Move it into "input" for the model to see, or into "metadata" to get it back.'
        return by_field_name(row, ROW_FIELDS, "a job", remedy)
    rest = {key: item for key, item in row.items() if field_name(key) != "id"}
    if len(rest) < len(row) - 1:
        raise InvalidRow('"id" is given twice, in different spellings. Keep one.')
    if len(rest) > 1 and names.keys() <= ROW_FIELDS:
        raise InvalidRow('The row has only settings, and nothing to work on. Give it an "input".')
    others = [key for key in rest if field_name(key) not in ROW_FIELDS]
    # Stricter than a suggestion, since this refuses the row: a column named input_id is data.
    if len(rest) > len(others) == 1 and SequenceMatcher(a="input", b=field_name(others[0])).ratio() >= 0.8:
        raise InvalidRow(
            f'The row has settings, and {quoted(others[0])} where "input" would be. '
            'Rename it, or move the whole row into "input".'
        )
    fields = {"id": names.get("id"), "input": rest}
    # Here these two are data like the rest. But if they were meant as settings, ignoring them would leak.
    if names.get("anonymize") is True:
        fields["anonymize"] = True
    if isinstance(pii := names.get("pii"), list) and all(isinstance(value, str) for value in pii):
        fields["pii"] = pii
    return fields


def is_request(names: dict[str, Json]) -> bool:
    """Whether a row, keyed by `field_name`, comes from a provider's batch file."""
    if "custom_id" not in names:
        return False
    return (
        isinstance(names.get("params"), dict)
        or isinstance(names.get("body"), dict)
        or ("method" in names and "url" in names)
    )


def _request(fields: dict[str, Json]) -> WireRequest:
    if "params" in fields and "body" in fields:
        raise InvalidRow('The row has both "body" (OpenAI) and "params" (Anthropic). Keep one.')
    place = "params" if "params" in fields else "body"
    body = fields.get(place)
    if not isinstance(body, dict):
        raise wrong(place, body, "an object with the request's parameters")
    wire = "anthropic" if place == "params" else _openai_wire(fields, body)
    if not (isinstance(body.get("model"), str) and body["model"].strip()):
        raise wrong(f"{place}.model", body.get("model"), "the name of a model")
    if wire == "openai-responses":
        if not (body.get("input") or body.get("prompt")):
            raise wrong("body.input", body.get("input"), "text or a list of items")
    elif not (isinstance(body.get("messages"), list) and body["messages"]):
        raise wrong(f"{place}.messages", body.get("messages"), "a list of messages")
    return WireRequest(wire, body)


def _openai_wire(fields: dict[str, Json], body: dict[str, Json]) -> Wire:
    if str(fields.get("method") or "POST").upper() != "POST":
        raise InvalidRow('A batch request\'s method must be "POST". Change it.')
    url = str(fields.get("url") or ("chat/completions" if "messages" in body else "responses"))
    wire = _ENDPOINTS.get(url.strip("/ ").removeprefix("v1/"))
    if wire is None:
        raise InvalidRow(
            f"Fleet cannot run the url {quoted(url)}. Use /v1/chat/completions or /v1/responses."
        )
    return wire


def _tenant(tenant: str | None, defaults: RowDefaults) -> str:
    if tenant is None:
        return defaults.tenant or DEFAULT_TENANT
    if not is_name(tenant):
        raise InvalidRow(f"{quoted(tenant)} cannot name a tenant. Use {NAME_RULE}.")
    if defaults.tenant not in (None, tenant):
        raise InvalidRow(
            f"The row names the tenant {quoted(tenant)}, but is being submitted as "
            f"{quoted(defaults.tenant)}. Remove its tenant, or submit it as that one."
        )
    return tenant
