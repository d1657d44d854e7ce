"""Users' text stays text on a terminal, and their secrets stay out of it."""

from bpe.model.spelling import printable
from bpe.redaction import redact


def safe(text: str) -> str:
    return "\n".join(map(printable, redact(text).split("\n")))
