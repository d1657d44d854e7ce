"""The keys by which stored work is found again. A change of spelling here orphans what users have stored.

Each key hashes plain values that are named in this file. The settings of release 1.0 are always spelled
out. Any later one counts only when it is not at its default, so that adding a setting changes no key.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from bpe.formats.manifest import Record, Settings, sha256
from bpe.formats.ours import has_plain_token_config
from bpe.model.vocabulary import Vocabulary
from bpe.splitting import unicode
from bpe.splitting.pre_tokenizers import CUSTOM, Pattern
from bpe.splitting.rules import FIRST_PATTERNS, SplitRules
from bpe.types import Json
from bpe.words.mix import Mix
from pipelines.corpus.source import InputFile, Piece, Source

if TYPE_CHECKING:  # it would bring Numba
    from bpe.training.trainer import MergeRules

_KEY_FORMAT = 1

PieceId = tuple[str, int, int]  # a file's identity, and a range
InputRow = tuple[str, str, int, str]  # a file's source, URL, size and version

_READING = ("format", "text_field", "encoding", "documents", "on_bad_record")
_SOURCE = ("name", *_READING, "weight", "share")
_SETTINGS = (
    *("pattern", "normalize", "special_tokens", "strip_before", "strip_after", "temperature", "sources"),
    *("vocab_size", "min_frequency", "max_token_bytes", "tie_break", "max_table_size", "base"),
)


def digest_of(*values: object) -> str:
    return sha256(ascii(values).encode())[:32]


def _spelled(record: Record, first: Sequence[str]) -> Json:
    stored = record.to_json()
    changed = record.model_dump(exclude_defaults=True)
    return {name: stored[name] for name in (*first, *sorted(changed.keys() - set(first))) if name in stored}


def _rules(rules: SplitRules) -> Json:
    """As 1.0 spelled the rules, where it could: it knew fewer patterns by name, and ignored `normalized`."""
    spelled = rules.to_json()
    match rules.steps:
        case [Pattern(name, digits, expressions=[expression])] if digits or name not in FIRST_PATTERNS:
            spelled["pattern"] = CUSTOM + expression
            spelled.pop("digits", None)
    if not _order_matters(rules):
        spelled.pop("normalized", None)
    return spelled


def _order_matters(rules: SplitRules) -> bool:
    """Whether it may matter that `normalized` tokens are looked for after the others."""
    if rules.normalize != "none" or not all(token.special for token in rules.added):
        return True
    early, late = ([token.text for token in rules.added if token.normalized == flag] for flag in (False, True))
    starts = {text[:end] for text in early for end in range(1, len(text) + 1)}
    is_overlapped = any(text[at:] in starts for text in late for at in range(len(text)))
    is_overlapped |= any(other in text for text in late for other in early)
    return is_overlapped or bool(early and any(text != text.strip() for text in [*early, *late]))


def _settings(settings: Settings) -> Json:
    rules = _rules(settings.rules)
    settings = settings.but(
        pattern=rules["pattern"], digits=rules.get("digits"), normalized=rules.get("normalized", [])
    )
    spelled = _spelled(settings, _SETTINGS) | {"sources": [_spelled(source, _SOURCE) for source in settings.sources]}
    if settings.base:
        spelled["base"] = _spelled(settings.base, ("url", "vocab_size", "sha256"))
    return spelled


def piece_ids(source: Source, rules: SplitRules, pieces: Iterable[Piece]) -> list[PieceId]:
    """Equal ids promise equal counts: they cover the file's version and every setting that matters."""
    reading = source.settings._asdict()
    defaults = source.settings._field_defaults
    first = [reading.pop(name) for name in _READING]
    later = sorted((name, value) for name, value in reading.items() if value != defaults[name])
    settings = hashlib.sha256(repr(((*first, *later), _rules(rules), unicode.VERSION)).encode())
    roots = [root.url for root in source.roots]

    def file_id(file: InputFile) -> str:
        digest = settings.copy()
        if source.unpacks(file):
            digest.update(ascii(source.unpacking[:2]).encode())
        digest.update(ascii((f"{roots[file.root]}/{file.path}".rstrip("/"), file.version)).encode())
        return digest.hexdigest()[:32]

    return [(file_id(piece.file), piece.start, piece.end) for piece in pieces]


def shard_key(pieces: Sequence[PieceId], by_piece: bool) -> str:
    return digest_of(_KEY_FORMAT, by_piece, *pieces)


def inputs_key(rows: list[InputRow]) -> str:
    return sha256(ascii(rows).encode())


def model_key(vocabulary: Vocabulary) -> str:
    return sha256(ascii((vocabulary.tokens, [merge[:3] for merge in vocabulary.merges])).encode())


def token_config_key(start: Vocabulary) -> str | None:
    """Stands for what a model's settings do not say of it. None if there is nothing of the kind."""
    order = [token.text for token in start.added_by_id]
    if has_plain_token_config(start) and order == [token.text for token in start.rules.added]:
        return None
    return sha256(json.dumps([start.token_config.to_json(), order], sort_keys=True).encode())


def job_key(output: str, settings: Settings, inputs: str) -> str:
    """The same when the same command is run again."""
    return digest_of(output, _settings(settings), inputs)


def history_key(root: str) -> str:
    return digest_of("history", root)


def fingerprint(settings: Settings, grow_by: int | None, inputs: str) -> str:
    """The same on a night when nothing has changed."""
    return digest_of(_settings(settings), grow_by, inputs)


def check_fingerprint(fingerprint: str, parent: str | None, *checked: object) -> str:
    """The same when a version would be made and checked as before."""
    return digest_of(fingerprint, parent, *checked)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _call(name: str, fields: str, *values: object) -> _Verbatim:
    pairs = zip(fields.split(), values, strict=True)
    return _Verbatim(f"{name}({', '.join(f'{field}={value!r}' for field, value in pairs)})")


def checkpoint_key(
    totals: Mapping[str, Sequence[int]],
    mix: Mix,
    sampling: object,
    rules: MergeRules,
    start: Vocabulary,
    more: object,
) -> str:
    """Stands for a word table and all the rules of merging. `more` is what parity or characters add to those."""
    first = rules.vocab_size, rules.min_frequency, rules.max_token_bytes, rules.tie_break, rules.unit
    limits = rules.limits and (rules.limits.bans, rules.limits.whole_characters, rules.limits.max_words)
    return digest_of(
        {name: _call("SourceTotals", "words word_bytes text_bytes fingerprint", *of) for name, of in totals.items()},
        _call("Mix", "factors unit", mix.factors, mix.unit),
        sampling,
        _call("MergeRules", "vocab_size min_frequency max_token_bytes tie_break unit", *first),
        start.tokens,
        tuple(_call("Merge", "left right token frequency", *merge) for merge in start.merges),
        *filter(None, [limits, more]),
    )
