#!/usr/bin/env python3
"""Measure how much of an extension's gain `--script` costs: `measure_script_cost.py CATALOGS BASE...`.

CATALOGS has a folder of gettext catalogs for each language. It is usr/lib/libreoffice/program/resource in Debian's
packages libreoffice-l10n-el, -hi, -ja, -ka, -ta and -th. Each base is extended with and without the option.
"""

import gettext
import sys
import tempfile
from pathlib import Path

import pipelines
from bpe import Tokenizer

CASES = [
    ("el", ["Greek"]),
    ("ta", ["Tamil"]),
    ("hi", ["Devanagari"]),
    ("th", ["Thai"]),
    ("ka", ["Georgian"]),
    ("ka", ["Georgian", "U+10FB"]),
    ("ja", ["Han", "Hiragana", "Katakana"]),
]
NEW_TOKENS = 2000
MESSAGES_IN_DOCUMENT = 20
HELD_OUT = 10  # one document in this many


def documents_in(folder: Path) -> list[str]:
    """Return the distinct translated messages as documents. Messages that were left in English are left out."""
    messages: dict[str, None] = {}
    for path in sorted(folder.rglob("*.mo")):
        with path.open("rb") as file:
            catalog = vars(gettext.GNUTranslations(file))["_catalog"]
        messages |= dict.fromkeys(text for key, text in catalog.items() if key and not text.isascii())
    lines = list(messages)
    return ["\n".join(lines[at : at + MESSAGES_IN_DOCUMENT]) for at in range(0, len(lines), MESSAGES_IN_DOCUMENT)]


def count_tokens(tokenizer: Tokenizer, documents: list[str]) -> int:
    return sum(map(len, tokenizer.encode_batch(documents)))


def extended(base: Tokenizer, documents: list[str], scripts: list[str]) -> Tokenizer:
    with tempfile.TemporaryDirectory() as folder:
        size = base.vocab_size + NEW_TOKENS
        pipelines.train_from_iterator(documents, base=base, vocab_size=size, script=scripts, output=folder, quiet=True)
        return Tokenizer.load(folder)


def main(catalogs: Path, bases: list[str]) -> None:
    print("| Base | Scripts | Tokens of the base | Extended | With `--script` | Share of the gain lost |")
    for name in bases:
        base = Tokenizer.load(name)
        for language, scripts in CASES:
            documents = documents_in(catalogs / language)
            heldout = documents[::HELD_OUT]
            del documents[::HELD_OUT]
            before = count_tokens(base, heldout)
            free = count_tokens(extended(base, documents, []), heldout)
            kept = count_tokens(extended(base, documents, scripts), heldout)
            cost = (kept - free) / (before - free)
            print(f"| {name} | {' '.join(scripts)} | {before:,} | {free:,} | {kept:,} | {cost:.2%} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
