"""The stored spelling of a list of pre-tokenizers.

Release 1.1 described pre-tokenizers in the words of its command line. It stored that text in manifests, and hashed it
into the keys of stored work, so the spelling is part of the stored format and must never change. Messages use
`str(rules)` instead. All other handling of older releases is in `bpe.formats.compat`, which this layer cannot import.
"""

from collections.abc import Iterable

from bpe.splitting.pre_tokenizers import DigitBytes, Digits, Pattern, PrefixSpace, PreTokenizer, Punctuation
from bpe.splitting.spacing import Sentences, Spaces


def stored_pattern(steps: Iterable[PreTokenizer]) -> str:
    """Return the text that manifests and keys hold for these pre-tokenizers."""
    return " + ".join(map(_stored_spelling, steps)) or "none"


def _stored_spelling(step: PreTokenizer) -> str:
    match step:
        case Pattern(name, digits):
            return f"{name} with --digits {digits}" if digits else name
        case Digits(individual):
            return "single digits" if individual else "runs of digits"
        case Punctuation(individual):
            return "single punctuation marks" if individual else "runs of punctuation"
        case DigitBytes(individual):
            return "single digit bytes" if individual else "runs of digit bytes"
        case PrefixSpace():
            return "prefix space"
        case Spaces(prefix):
            return "SentencePiece's" if prefix else "SentencePiece's with no dummy prefix"
        case Sentences(prefix, digits, scripts):
            flags = {"--no-dummy-prefix": prefix, "--no-split-digits": digits, "--no-split-by-script": scripts}
            changed = " ".join(flag for flag, is_on in flags.items() if not is_on)
            return f"SentencePiece's with {changed}" if changed else "SentencePiece's"
