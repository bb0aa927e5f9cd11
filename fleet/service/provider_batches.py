"""What is at the providers' batch APIs, and since when."""

from fleet.service.caller import Caller
from fleet.store import provider_batches
from fleet.store.batches import BatchRecord
from fleet.store.connection import Store
from fleet.store.provider_batches import ProviderBatch
from fleet.store.routes import credentials_of
from fleet.views.overview import ProviderBatchRow
from fleet.views.problems import Problem, as_message, problem
from fleet.views.wording import counted, duration

_BY_ITSELF = "It is tried again by itself."


async def provider_batch_rows(store: Store) -> list[ProviderBatchRow]:
    now_ms = store.about_now_ms()
    return [
        {
            "id": batch.id,
            "route": str(batch.destination.route),
            "provider_id": batch.remote_id,
            "state": batch.state,
            "calls": batch.calls,
            "age_seconds": max(0, now_ms - batch.began_ms) // 1000,
        }
        for batch in await provider_batches.read_provider_batches(store)
    ]


async def describe_parked_calls(store: Store, batch: BatchRecord) -> list[str]:
    """Of a batch's parked calls."""
    places, messages = dict(batch.parked_calls), []
    if gathering := places.pop("", 0):
        messages.append(f"Gathering for a provider batch: {counted(gathering, 'call')}.")
        messages += map(as_message, await _refusals(store))
    if sent := await provider_batches.read_provider_batches(store, list(places)):
        calls, age = counted(sum(places.values()), "call"), _age(store, sent[0])
        messages.append(f"At the provider, which may take up to a day: {calls}, the oldest for {age}.")
    return messages + [as_message(found) for each in sent if (found := _problem_of(store, each))]


async def provider_batch_problems(store: Store) -> list[Problem]:
    sent = await provider_batches.read_provider_batches(store)
    return [*await _refusals(store), *filter(None, (_problem_of(store, each) for each in sent))]


async def cancel_unwanted(caller: Caller) -> None:
    """With no worker alive, nobody else would cancel the provider batches that are no longer wanted."""
    from fleet.housekeeping.provider_batches import Tender

    providers = (await caller.project()).providers
    credentials = credentials_of(caller.store, providers.identities())
    await Tender(caller.store, providers, credentials, caller.fleet.settings.lease_seconds).aclose()


async def _refusals(store: Store) -> list[Problem]:
    return [
        problem(
            "provider_batch_held_up",
            str(destination.route),
            f"Calls to {destination.route} wait to be sent again. {fault}",
            _BY_ITSELF,
        )
        for destination, (size, fault) in (await provider_batches.gathered(store)).items()
        if size and fault
    ]


def _problem_of(store: Store, batch: ProviderBatch) -> Problem | None:
    subject = batch.remote_id or batch.id
    name = f"Provider batch {subject} of {batch.destination.route}"
    if batch.is_late(store.about_now_ms()):
        cause = f"{name} has not ended after {_age(store, batch)}, and has {counted(batch.calls, 'call')}."
        remedy = (
            batch.fault
            or "What it has not answered in a day goes again. To bound the wait, submit with --deadline."
        )
        return problem("provider_batch_late", subject, cause, remedy, "list_runs", reason="waiting_batch")
    if batch.state == "lost":
        cause = f"{name} may or may not have been created."
        return problem(
            "provider_batch_held_up", subject, cause, batch.fault or "Its calls wait until that is known."
        )
    if batch.fault:
        return problem("provider_batch_held_up", subject, f"{name} waits. {batch.fault}", _BY_ITSELF)
    return None


def _age(store: Store, batch: ProviderBatch) -> str:
    return duration(max(0, store.about_now_ms() - batch.began_ms) / 1000)
