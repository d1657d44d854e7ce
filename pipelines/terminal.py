"""Users' text stays text on a terminal, and their secrets stay out of it."""

import contextlib
import re
from collections.abc import Iterator

from bpe.errors import BpeError
from bpe.model.spelling import printable
from bpe.redaction import redact


def safe(text: str) -> str:
    return "\n".join(map(printable, redact(text).split("\n")))


def with_flags(message: str) -> str:
    """Name the options in a message from `bpe` as flags. That package names each by its keyword, in backticks."""
    from pipelines.options import Options

    def flag(found: re.Match[str]) -> str:
        return "--" + found[1].replace("_", "-") if found[1] in Options.model_fields else found[0]

    return re.sub(r"`([a-z_]+)`", flag, message)


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """Apply `with_flags` to the message of an error that passes through."""
    try:
        yield
    except BpeError as error:
        error.args = (with_flags(str(error)),)
        raise
