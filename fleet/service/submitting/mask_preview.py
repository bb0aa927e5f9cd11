"""A job as a model would be shown it, masked by the same means as in a run. Nothing is stored or sent."""

import os

from fleet.core.jobs import Job
from fleet.core.messages import Message
from fleet.core.plans import Agent, strictest
from fleet.core.templates import message_text
from fleet.core.values import Json
from fleet.jobs.chat import chat_form
from fleet.perform.prompt import content_of, texts_of, with_texts
from fleet.privacy.masker import Masker
from fleet.privacy.vault import Vault
from fleet.project.project import Project


async def masked_input(project: Project, job: Job, prompt: str | None = None) -> Json:
    """As with `--anonymize`. Each job has a vault of its own, so a real run's placeholders have other digits."""
    draft = project.catalog.drafts.get(job.target) if job.target else None
    plan = draft.plan if draft else None
    mode = strictest(project.privacy.mode, plan.privacy if plan else None) or "mask"
    texts_of((Message("user", job.attachments),), mode)  # which refuses what cannot be scanned
    masker = Masker(Vault(os.urandom(32)), project.detectors.plus(job.detectors), mode, job.pii)
    if job.request:
        return job.request.body | await masker.mask_json(content_of(job.request.body, mode))
    if job.messages:
        texts = await masker.mask_all(texts_of(job.messages, mode))
        return chat_form(with_texts(job.messages, iter(texts)))
    masked = await masker.mask_json(job.input)
    if prompt is None and isinstance(plan, Agent):
        prompt = plan.prompt
    return masked if prompt is None else message_text(prompt, masked)
