"""The commands that work on text in the terminal: `encode`, `decode` and `explain`."""

import codecs
import itertools
import os
import sys
from collections.abc import Iterator

import click

from bpe import reference
from bpe.errors import InputError
from bpe.model.decoding import Decoder
from bpe.model.spelling import printable, readable
from bpe.model.text_encoder import TextEncoders
from bpe.model.vocabulary import Vocabulary
from pipelines.runners.display import Display
from pipelines.spec.commands import DecodeOptions, EncodeOptions, ExplainOptions
from pipelines.spec.messages import Remarks
from pipelines.spec.resolver import Resolver, explain_spec

_BLOCK = 2**20
_LIST_PUNCTUATION = bytes.maketrans(b"[],", b"   ")  # ids pasted from Python are welcome too
_COLOURS = (153, 223, 157, 218, 189, 229)  # pale backgrounds, from the 256 of xterm


def _input_blocks() -> Iterator[bytes]:
    return iter(lambda: sys.stdin.buffer.read(_BLOCK), b"")


def _open(options: EncodeOptions | DecodeOptions) -> Vocabulary:
    return Resolver(options, Remarks(Display(quiet=True))).one_tokenizer().vocabulary


def encode(options: EncodeOptions) -> None:
    vocabulary = _open(options)
    encoder = TextEncoders(vocabulary).allowing(options.allow_special)
    batches: Iterator[list[int]] = (ids.tolist() for ids in encoder.stream(_input_blocks()))
    if options.add_special_tokens:
        batches = itertools.chain([list(encoder.before)], batches, [list(encoder.after)])
    if options.show:
        _print_tokens(vocabulary.tokens[token] for ids in batches for token in ids)
        return
    separator = ""
    for ids in filter(None, batches):
        sys.stdout.write(separator + " ".join(map(str, ids)))
        separator = " "
    print()


def _print_tokens(tokens: Iterator[bytes]) -> None:
    """Print the tokens in alternating colours on a terminal, and with bars between them elsewhere."""
    is_coloured = bool(sys.stdout.isatty() or os.environ.get("FORCE_COLOR")) and not os.environ.get("NO_COLOR")
    has_line_ended = False
    for number, token in enumerate(tokens):
        text = readable(token)
        if is_coloured:
            text = click.style(text, fg=16, bg=_COLOURS[number % len(_COLOURS)])
        elif number:
            text = "|" + text
        has_line_ended = b"\n" in token
        sys.stdout.write(text + "\n" if has_line_ended else text)
    if not has_line_ended:
        print()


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


def decode(options: DecodeOptions) -> None:
    blocks = Decoder(_open(options)).stream(_input_ids())
    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(blocks)
        return
    for text in codecs.iterdecode(blocks, "utf-8", "backslashreplace"):
        sys.stdout.write("".join(character if character in "\n\t" else printable(character) for character in text))


def explain(text: str, options: ExplainOptions) -> None:
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError("TEXT is not valid UTF-8")
    spec = explain_spec(options)
    words = reference.split(text, spec.rules)
    merges = reference.train(
        words,
        min_frequency=spec.min_frequency,
        max_token_bytes=spec.max_token_bytes,
        tie_break=spec.tie_break,
        allow=spec.limits.allow,
    )
    after_each_merge = (state for _, state in itertools.islice(merges, spec.merges))
    for state in itertools.chain([map(reference.as_bytes, words)], after_each_merge):
        print("|".join(readable(token) for word in state for token in word))
