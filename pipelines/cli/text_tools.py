"""`encode`, `decode` and `explain`."""

import codecs
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from bpe.errors import InputError
from bpe.model.spelling import printable, readable

_BLOCK = 2**20
_LIST_PUNCTUATION = bytes.maketrans(b"[],", b"   ")  # ids pasted from Python are welcome too
_COLOURS = (153, 223, 157, 218, 189, 229)  # pale backgrounds, from the 256 of xterm


def _input_blocks() -> Iterator[bytes]:
    return iter(lambda: sys.stdin.buffer.read(_BLOCK), b"")


def encode(model: str, allow_special: bool, add_special_tokens: bool, show: bool, **given: Any) -> None:
    from bpe.model.text_encoder import TextEncoders
    from pipelines.jobs.models import open_one

    vocabulary = open_one(model, **given).vocabulary
    encoder = TextEncoders(vocabulary).allowing(allow_special)
    written = 0
    last = b""
    parts: Iterator[list[int]] = (ids.tolist() for ids in encoder.stream(_input_blocks()))
    if add_special_tokens:
        parts = itertools.chain([[*encoder.before]], parts, [[*encoder.after]])
    coloured = bool(sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    for ids in filter(None, parts):
        if show:
            shown = (_shown(vocabulary.tokens[token], number, coloured) for number, token in enumerate(ids, written))
            sys.stdout.write("".join(shown))
        else:
            sys.stdout.write(" " * (written > 0) + " ".join(map(str, ids)))
        written = written + len(ids)
        last = vocabulary.tokens[ids[-1]]
    if not (show and b"\n" in last):  # else the line has just ended
        print()


def _shown(token: bytes, number: int, coloured: bool) -> str:
    text = readable(token)
    text = click.style(text, fg=16, bg=_COLOURS[number % len(_COLOURS)]) if coloured else "|" * (number > 0) + text
    return text + "\n" * (b"\n" in token)


def _input_ids() -> Iterator[list[int]]:
    held = b""
    for block in itertools.chain(_input_blocks(), [b" "]):
        text = (held + block).removeprefix(codecs.BOM_UTF8).translate(_LIST_PUNCTUATION)
        words = text.split()
        held = b"" if text[-1:].isspace() or not words else words.pop()  # it may go on in the next block
        for word in [*words, held or b"0"]:
            if not word.isdigit() or len(word) > 18:
                raise InputError(f"standard input has {readable(word[:30])!r} where an id should be")
        yield list(map(int, words))


def decode(model: str, **given: Any) -> None:
    from bpe.model.decoding import Decoder
    from pipelines.jobs.models import open_one

    parts = Decoder(open_one(model, **given).vocabulary).stream(_input_ids())
    if sys.stdout.isatty():
        for text in codecs.iterdecode(parts, "utf-8", "backslashreplace"):
            sys.stdout.write("".join(c if c in "\n\t" else printable(c) for c in text))
    else:
        sys.stdout.buffer.writelines(parts)


def explain(text: str, given: dict[str, Any]) -> None:
    from bpe import reference
    from bpe.splitting.rules import SplitRules
    from bpe.training.limits import Limits
    from pipelines.config import load_options

    options = load_options("explain", None, given)
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError("TEXT is not valid UTF-8")
    rules = SplitRules.of(options.pattern, options.normalize, options.special_tokens)
    words = reference.split(text, rules.with_digits(options.digits))
    steps = reference.train(
        words,
        min_frequency=options.min_frequency,
        max_token_bytes=options.max_token_bytes,
        tie_break=options.tie_break,
        allow=Limits(options.ban, options.whole_characters).allow,
    )
    merges = itertools.islice(steps, max(options.vocab_size - 256 - len(options.special_tokens), 0))
    for state in itertools.chain([map(reference.as_bytes, words)], (state for _, state in merges)):
        print("|".join(readable(token) for word in state for token in word))
