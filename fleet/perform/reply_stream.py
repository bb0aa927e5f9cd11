"""Passes a reply on as it is written, with the real values in place of its placeholders."""

from fleet.core import continuation
from fleet.core.state import TurnState
from fleet.perform.context import Context
from fleet.privacy.restoring import Restorer
from fleet.privacy.vault import Vault
from fleet.providers.protocol import PieceKind


class ReplyStream:
    def __init__(self, context: Context[TurnState], vault: Vault | None) -> None:
        self.first_token_ms: int | None = None
        self._context = context
        self._overlap, self._held = continuation.overlap(context.run.current_attempt.unfinished), ""
        self._started_ms = context.host.now_ms()
        self._restorers: dict[PieceKind, Restorer] = (
            {"text": vault.stream(), "thinking": vault.stream()} if vault else {}
        )

    def feed(self, kind: PieceKind, text: str) -> None:
        if self.first_token_ms is None:
            self.first_token_ms = self._context.host.now_ms() - self._started_ms
        if kind == "text" and self._overlap:  # a continuation repeats words that have been shown already
            self._held += text
            if self._overlap.startswith(self._held):
                return
            text, self._overlap = self._held.removeprefix(self._overlap), ""
        self._show(kind, self._restorers[kind].feed(text) if self._restorers else text)

    def flush(self) -> None:
        for kind, restorer in self._restorers.items():
            self._show(kind, restorer.flush())

    def _show(self, kind: PieceKind, text: str) -> None:
        if text:
            self._context.host.show(kind, text)
            self._context.observe("tokens" if kind == "text" else "thinking", text=text)
