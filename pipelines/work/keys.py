"""The keys by which stored work is found again. A change of spelling here orphans what users have stored.

Each key hashes plain values that are named in this file. The settings of release 1.0 are always spelled
out. Any later one counts only when it is not at its default, so that adding a setting changes no key.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from bpe.formats.manifest import Record, Settings, sha256
from bpe.model.vocabulary import Vocabulary
from bpe.splitting import unicode
from bpe.splitting.rules import SplitRules
from bpe.types import Json
from bpe.words.mix import Mix
from pipelines.corpus.source import InputFile, Piece, Source

WORK_FORMAT = 1  # of everything in the work folder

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
    stored, changed = record.to_json(), record.model_dump(exclude_defaults=True)
    return {name: stored[name] for name in (*first, *sorted(changed.keys() - set(first))) if name in stored}


def _settings(settings: Settings) -> Json:
    spelled = _spelled(settings, _SETTINGS) | {"sources": [_spelled(source, _SOURCE) for source in settings.sources]}
    if settings.base:
        spelled["base"] = _spelled(settings.base, ("url", "vocab_size", "sha256"))
    return spelled


def piece_ids(source: Source, rules: SplitRules, pieces: Iterable[Piece]) -> list[PieceId]:
    """Equal ids promise equal counts: they cover the file's version and every setting that matters."""
    reading, defaults = source.settings._asdict(), source.settings._field_defaults
    first = [reading.pop(name) for name in _READING]
    later = sorted((name, value) for name, value in reading.items() if value != defaults[name])
    settings = hashlib.sha256(repr(((*first, *later), rules.to_json(), unicode.VERSION)).encode())
    roots = [root.url for root in source.roots]

    def file_id(file: InputFile) -> str:
        digest = settings.copy()
        digest.update(ascii((f"{roots[file.root]}/{file.path}".rstrip("/"), file.version)).encode())
        return digest.hexdigest()[:32]

    return [(file_id(piece.file), piece.start, piece.end) for piece in pieces]


def shard_key(pieces: Sequence[PieceId], by_piece: bool) -> str:
    return digest_of(WORK_FORMAT, by_piece, *pieces)


def inputs_key(rows: list[InputRow]) -> str:
    return sha256(ascii(rows).encode())


def model_key(vocabulary: Vocabulary) -> str:
    return sha256(ascii((vocabulary.tokens, [merge[:3] for merge in vocabulary.merges])).encode())


def job_key(output: str, settings: Settings, inputs: str) -> str:
    """The same when the same command is run again."""
    return digest_of(output, _settings(settings), inputs)


def fingerprint(settings: Settings, grow_by: int | None, inputs: str) -> str:
    """The same on a night when nothing has changed."""
    return digest_of(_settings(settings), grow_by, inputs)


def check_fingerprint(fingerprint: str, parent: str | None, heldout: list[InputRow], *limits: float) -> str:
    """The same when a version would be made and checked as before."""
    return digest_of(fingerprint, parent, heldout, *limits)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _call(name: str, fields: str, *values: object) -> _Verbatim:
    pairs = zip(fields.split(), values, strict=True)
    return _Verbatim(f"{name}({', '.join(f'{field}={value!r}' for field, value in pairs)})")


def checkpoint_key(
    totals: Mapping[str, Sequence[int]], mix: Mix, threshold: int, settings: Settings, start: Vocabulary
) -> str:
    """Stands for a word table and all the rules of merging."""
    rules = settings.vocab_size, settings.min_frequency, settings.max_token_bytes, settings.tie_break, mix.unit
    return digest_of(
        {name: _call("SourceTotals", "words word_bytes text_bytes fingerprint", *of) for name, of in totals.items()},
        _call("Mix", "factors unit", mix.factors, mix.unit),
        threshold,
        _call("MergeRules", "vocab_size min_frequency max_token_bytes tie_break unit", *rules),
        start.tokens,
        tuple(_call("Merge", "left right token frequency", *merge) for merge in start.merges),
    )
