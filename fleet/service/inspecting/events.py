"""A run's events: those so far, or each as it happens, with the reply's text as it is written."""

from collections.abc import AsyncGenerator

from fleet.core import events as e
from fleet.privacy.vault import Vault
from fleet.service.access import require_run
from fleet.service.caller import Caller
from fleet.store import journals, runs, shared_state
from fleet.store.connection import Store
from fleet.views.events import RunEvent
from fleet.views.journal import EventReader


async def read_events(caller: Caller, run_id: str) -> list[RunEvent]:
    await require_run(caller, run_id)
    reader, journal = EventReader(run_id), await journals.read_journal(caller.store, run_id)
    return [await reader.tell(caller.fleet.definitions.get, entry) for entry in journal]


async def follow_events(caller: Caller, run_id: str, after: int = -1) -> AsyncGenerator[RunEvent, None]:
    """The events past position `after`, until the run ends. A reply whose pieces were missed comes whole."""
    await require_run(caller, run_id)
    store, definitions, channels = caller.store, caller.fleet.definitions, caller.fleet.channels
    reader = EventReader(run_id)
    streamed: dict[int | None, str] = {}  # by the position of the call
    async with channels.listen(run_id, to_steps=True) as listener:
        while True:
            record = await require_run(caller, run_id)
            for entry in await journals.read_journal(store, run_id, reader.position):
                event = await reader.tell(definitions.get, entry)
                if reader.position - 1 <= after:
                    continue
                if isinstance(entry.event, e.ModelAnswered) and reader.run:
                    whole = reader.said
                    if reader.masks and "<" in whole:
                        whole = (await read_vault(store, record)).restore(whole)
                    shown = streamed.pop(entry.cause, "")
                    if whole.startswith(shown) and whole != shown:
                        yield RunEvent("text", run_id, data={"text": whole[len(shown) :]})
                yield event
            if record.finished:
                return
            while delta := await listener.next():
                if reader.run and delta.step >= reader.position:
                    listener.put_back(delta)  # its step's intent must be told first
                    break
                is_current = reader.open_model_call == delta.step
                if delta.kind == "text" and is_current and delta.offset == len(streamed.get(delta.step, "")):
                    streamed[delta.step] = streamed.get(delta.step, "") + delta.text
                elif delta.kind == "text" or (delta.kind == "thinking" and not is_current):
                    continue  # it is late, or one before it was missed
                yield RunEvent(delta.kind, run_id, data={"text": delta.text})


async def read_vault(store: Store, record: runs.RunRecord) -> Vault:
    scope = await shared_state.scope_of(store, record.id)
    vault = Vault(shared_state.vault_key(store, scope))
    for entries in await shared_state.vault_of_any_run(store, scope):
        vault.load(entries.values)
    return vault
