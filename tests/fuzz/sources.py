"""Text as a job file, for the targets that read tables."""

import io
from contextlib import ExitStack
from functools import partial

from fleet.files.records import ReadOptions
from fleet.files.source import Source

utf8 = partial(ReadOptions, encoding="utf-8")


class _Trickle(io.BytesIO):
    """Gives a short file in pieces, as a long one would come, so that rows are cut at every kind of place."""

    def read(self, size: int = -1) -> bytes:
        return super().read(min(size, max(37, self.tell() // 8)))


def source_of(text: str, suffix: str) -> Source:
    return Source(_Trickle(text.encode()), suffix, ExitStack())
