"""The page's summary of a tokenizer: how it was trained, and its tokens by length and by script."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from bpe.formats.loading import LoadedTokenizer
from bpe.model.alphabet import TokenKind
from bpe.model.spelling import printable
from bpe.model.vocabulary import Vocabulary
from pipelines import units

_STOPPED = {
    "vocab_size": "at the size asked for",
    "min_frequency": "when the best pair fell below the minimum frequency",
    "no_pairs": "when no pair was left to merge",
}
_TOKENS_SHOWN = 8

LONGEST_BAR = 20

_SCRIPTS = (
    *("Latin", "Cyrillic", "Greek", "Han", "Hiragana", "Katakana", "Hangul", "Arabic", "Hebrew"),
    *("Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada", "Malayalam"),
    *("Sinhala", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Georgian", "Armenian", "Ethiopic"),
)
_NOT_ORDINARY = {
    TokenKind.SPECIAL: "Special tokens",
    TokenKind.ADDED: "Added tokens",
    TokenKind.UNUSED: "Unused tokens",
    TokenKind.GAP: "Skipped ids",
}
_LETTER = regex.compile(r"(?V1)[[\p{L}\p{M}]--[\p{Script=Common}\p{Script=Inherited}]]")
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{Script={name}}})" for name in _SCRIPTS))


def _some(tokens: Sequence[str]) -> str:
    more = len(tokens) - _TOKENS_SHOWN
    return (" ".join(map(printable, tokens[:_TOKENS_SHOWN])) or "none") + (f" and {more:,} more" if more > 0 else "")


def run_facts(model: LoadedTokenizer) -> Iterator[tuple[str, str]]:
    """Yield a label and a value for each fact about a tokenizer. The facts about training need a manifest."""
    rules = model.vocabulary.rules
    token_config = model.vocabulary.token_config
    manifest = model.manifest
    yield "Pattern", str(model.vocabulary.word_rules)
    if characters := model.vocabulary.ids_of_kind(TokenKind.CHARACTER):
        yield "Alphabet", f"{units.counted(len(characters), 'character')}, and bytes for all others"
    if superwords := model.vocabulary.superword_merges:
        yield "Superwords", f"the last {units.counted(len(superwords), 'merge')}, so text is split into phrases"
    yield "Normalization", "none" if rules.normalize == "none" else rules.normalize.upper()
    yield "Special tokens", _some(rules.special_tokens)
    if added := [token.text for token in rules.added if not token.special]:
        yield "Added tokens", _some([text.replace(" ", "·") for text in sorted(added, key=str.isspace)])
    if roles := [f"{role.removesuffix('_token')} {printable(text)}" for role, text in token_config.roles.items()]:
        yield "Roles", ", ".join(roles)
    if token_config.chat_templates:
        yield "Chat template", "yes"
    if lacking := model.vocabulary.lacking_bytes:
        yield "Bytes", f"{len(lacking)} of the 256 have no token"
    if not manifest:
        return
    settings = manifest.settings
    facts = manifest.statistics
    if "min_frequency" in settings.model_fields_set:
        limit = settings.max_token_bytes
        yield "Min. frequency", f"{settings.min_frequency:,}"
        longest = f"at most {units.counted(settings.max_piece_length, 'character')}" if characters else "no limit"
        yield "Token length", f"at most {units.counted(limit, 'byte')}" if limit else longest
        yield ("Balance", "parity") if settings.balance == "parity" else ("Ties", f"broken by {settings.tie_break}")
    if settings.ban:
        yield "Banned", _some(settings.ban)
    if settings.whole_characters:
        yield "Characters", "whole, or the beginning of one"
    if settings.base:
        yield "Base tokenizer", units.counted(settings.base.vocab_size, "token")
    if facts.table_words:
        sampling = manifest.sampling
        yield "Word table", f"{units.counted(facts.table_words, 'word')}, {units.size(facts.table_bytes)}"
        yield "Sampling", f"from {units.size(sampling.full_table_bytes)} of words" if sampling else "none"
    if manifest.cut_from:
        yield "Cut from", units.short_name(manifest.cut_from)
    elif manifest.pruned_from:
        yield "Pruned from", units.short_name(manifest.pruned_from)
    elif manifest.stop_reason:
        yield "Stopped", _STOPPED.get(manifest.stop_reason, manifest.stop_reason)
    if facts.last_merge_count:
        yield "Last merge", f"a pair seen {units.counted(facts.last_merge_count, 'time')}"
    yield "Made", manifest.created[:16].replace("T", " ") + " UTC"
    yield "With", f"beam-bpe {manifest.beam_bpe_version}, Unicode {manifest.unicode_version}"


class Bar(NamedTuple):
    """One bar of a bar chart."""

    label: str
    tokens: int


def script_of(token: bytes) -> str:
    """Return the script of a token's first letter, or the kind of text if it has none: `b" 12"` gives `"Digits"`."""
    text = token.decode("utf-8", "ignore")
    if letter := _LETTER.search(text):
        script = _SCRIPT.match(letter[0])
        return str(script.lastgroup) if script else "Other scripts"
    if len(text.encode()) < len(token):
        return "Partial characters"
    if text.isspace():
        return "White space"
    return "Digits" if any(map(str.isnumeric, text)) else "Symbols"


def token_scripts(vocabulary: Vocabulary) -> list[str]:
    return [
        _NOT_ORDINARY.get(kind) or script_of(token)
        for token, kind in zip(vocabulary.tokens, vocabulary.kinds, strict=True)
    ]


def script_bars(scripts: list[str]) -> list[Bar]:
    return [Bar(*pair) for pair in Counter(scripts).most_common()]


def length_bars(vocabulary: Vocabulary) -> list[Bar]:
    """Count the ordinary tokens of each length in bytes. The longest tokens share the last bar."""
    counts = Counter(min(len(token), LONGEST_BAR) for token in vocabulary.ordinary_ids)
    return [Bar(f"{n}+" if n == LONGEST_BAR else str(n), counts[n]) for n in range(1, max(counts) + 1)]
