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


def _input_parts(splitter: Any) -> Iterator[bytes]:
    """Standard input, in parts that encode as the whole would."""
    held, searched = bytearray(), 1
    for block in iter(lambda: sys.stdin.buffer.read(_BLOCK), b""):
        held += block
        known = len(held) - splitter.margin
        start = max(searched, known - _BLOCK // 256, splitter.margin)
        searched = known
        if len(block) == _BLOCK and splitter.can_break and (cut := splitter.find_break(held, start, known)):
            yield bytes(held[:cut])
            del held[:cut]
            searched = 1
    yield bytes(held)


def encode(model: str, allow_special: bool, show: bool) -> None:
    from bpe.splitting.splitter import Splitter
    from bpe.storage import Location
    from bpe.tokenizer import Tokenizer
    from pipelines.output.folder import open_model

    vocabulary = open_model(Location.of(model)).vocabulary
    tokenizer, written = Tokenizer(vocabulary), 0
    coloured = bool(sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    for part in _input_parts(Splitter(vocabulary.rules)):
        ids = tokenizer.encode(part, allow_special=allow_special)
        if show:
            shown = (_shown(vocabulary.tokens[token], number, coloured) for number, token in enumerate(ids, written))
            sys.stdout.write("".join(shown))
        elif ids:
            sys.stdout.write(" " * (written > 0) + " ".join(map(str, ids)))
        written += len(ids)
    if not (show and ids and b"\n" in vocabulary.tokens[ids[-1]]):  # else the line has just ended
        print()


def _shown(token: bytes, number: int, coloured: bool) -> str:
    text = readable(token)
    text = click.style(text, fg=16, bg=_COLOURS[number % len(_COLOURS)]) if coloured else "|" * (number > 0) + text
    return text + "\n" * (b"\n" in token)


def _input_ids() -> Iterator[list[int]]:
    held = b""
    for block in itertools.chain(iter(lambda: sys.stdin.buffer.read(_BLOCK), b""), [b" "]):
        text = (held + block).removeprefix(codecs.BOM_UTF8).translate(_LIST_PUNCTUATION)
        words = text.split()
        held = b"" if text[-1:].isspace() or not words else words.pop()  # it may go on in the next block
        for word in [*words, held or b"0"]:
            if not word.isdigit() or len(word) > 18:
                raise InputError(f"standard input has {readable(word[:30])!r} where an id should be")
        yield list(map(int, words))


def decode(model: str) -> None:
    from bpe.storage import Location
    from bpe.tokenizer import Tokenizer
    from pipelines.output.folder import open_model

    tokenizer = Tokenizer(open_model(Location.of(model)).vocabulary)
    parts = map(tokenizer.decode_bytes, _input_ids())
    if sys.stdout.isatty():
        for text in codecs.iterdecode(parts, "utf-8", "backslashreplace"):
            sys.stdout.write("".join(c if c in "\n\t" else printable(c) for c in text))
    else:
        sys.stdout.buffer.writelines(parts)


def explain(text: str, given: dict[str, Any]) -> None:
    from bpe import reference
    from bpe.splitting.rules import SplitRules
    from pipelines.config import load_options

    options = load_options("explain", None, given)
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError("TEXT is not valid UTF-8")
    words = reference.split(text, SplitRules(options.pattern, options.normalize, options.special_tokens))
    steps = reference.train(
        words,
        min_frequency=options.min_frequency,
        max_token_bytes=options.max_token_bytes,
        tie_break=options.tie_break,
    )
    merges = itertools.islice(steps, max(options.vocab_size - 256 - len(options.special_tokens), 0))
    for state in itertools.chain([map(reference.as_bytes, words)], (state for _, state in merges)):
        print("|".join(readable(token) for word in state for token in word))
