"""Our model folder: the vocabulary as Parquet and JSON, beside the other formats' files.

The same vocabulary always gives the same bytes.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import InputError
from bpe.formats import huggingface, tiktoken
from bpe.formats.folder import Finished
from bpe.formats.manifest import Manifest
from bpe.model.spelling import readable
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.words.texts import Texts, to_arrow

NEW_TOKENS = "new_tokens.parquet"
NAMES = (
    *("vocab.parquet", "merges.parquet", "vocab.json", "merges.json", "merges.txt"),
    *("tokenizer_config.json", "tokenizer.json", tiktoken.NAME, NEW_TOKENS),
)


def parquet_bytes(columns: dict[str, pa.Array]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(list(columns.values()), list(columns)), sink, use_dictionary=False)
    return sink.getvalue().to_pybytes()


def binary_column(values: Sequence[bytes]) -> pa.Array:
    return Texts.of(values).to_arrow().cast(pa.binary())


def string_column(values: Sequence[str]) -> pa.Array:
    return binary_column([value.encode("utf-8", "backslashreplace") for value in values]).view(pa.string())


def _ids(values: Sequence[int]) -> pa.Array:
    return to_arrow(np.array(values, np.int32))


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"


def model_files(vocabulary: Vocabulary, base_size: int | None = None) -> dict[str, bytes]:
    """`base_size` is the size of the vocabulary that this one extends, if any."""
    tokens, merges = vocabulary.tokens, vocabulary.merges
    spelled = huggingface.spellings(vocabulary)
    ids = {text: token for token, text in enumerate(spelled)}
    pairs = [[spelled[merge.left], spelled[merge.right]] for merge in merges]
    counts = [merge.frequency for merge in merges]
    files = {
        "vocab.parquet": parquet_bytes(
            _token_columns(vocabulary, 0) | {"kind": string_column(vocabulary.kinds)},
        ),
        "merges.parquet": parquet_bytes(
            {
                "rank": _ids(range(len(merges))),
                "left_id": _ids([merge.left for merge in merges]),
                "right_id": _ids([merge.right for merge in merges]),
                "id": _ids([merge.token for merge in merges]),
                "left": binary_column([tokens[merge.left] for merge in merges]),
                "right": binary_column([tokens[merge.right] for merge in merges]),
                "count": pa.array(counts, pa.int64()) if None in counts else to_arrow(np.array(counts, np.int64)),
            }
        ),
        "vocab.json": _json(ids),
        "merges.json": _json(pairs),
        "merges.txt": "".join(["#version: 0.2\n", *(f"{left} {right}\n" for left, right in pairs)]).encode(),
        "tokenizer_config.json": _json(huggingface.tokenizer_config(vocabulary)),
        "tokenizer.json": _json(huggingface.tokenizer_json(vocabulary, ids, pairs)),
    }
    files |= tiktoken.files(vocabulary)
    if base_size is not None:
        pieces = pa.array(_base_pieces(vocabulary, base_size), pa.list_(pa.int32()))
        files[NEW_TOKENS] = parquet_bytes(_token_columns(vocabulary, base_size) | {"base_ids": pieces})
    return files


def _token_columns(vocabulary: Vocabulary, first: int) -> dict[str, pa.Array]:
    tokens = vocabulary.tokens[first:]
    return {
        "id": _ids(range(first, len(vocabulary))),
        "token": binary_column(tokens),
        "text": string_column([readable(token) for token in tokens]),
    }


def _base_pieces(vocabulary: Vocabulary, base_size: int) -> list[list[int]]:
    """For each new token, the base's tokens that it was merged from. A new special token has none."""
    pieces = [[token] if token < base_size else [] for token in range(len(vocabulary))]
    for merge in vocabulary.merges:
        if merge.token >= base_size:
            pieces[merge.token] = pieces[merge.left] + pieces[merge.right]
    return pieces[base_size:]


def described(manifest: Manifest, vocabulary: Vocabulary, stop_reason: str) -> Manifest:
    """A manifest, with what it says of its model."""
    facts = manifest.statistics.but(
        stop_reason=stop_reason,
        vocab_size=len(vocabulary),
        merges=len(vocabulary.merges),
        last_merge_count=vocabulary.merges[-1].frequency if vocabulary.merges else None,
    )
    return manifest.but(
        tiktoken=tiktoken.settings(vocabulary), foreign=vocabulary.foreign, stop_reason=stop_reason, statistics=facts
    )


def read(output: Finished) -> Vocabulary:
    if "vocab.parquet" not in output.manifest.files:
        raise InputError(f"{output.folder} holds only a word table; make a model from it with bpe train --counts")
    return from_files({name: output.read(name) for name in NAMES if name in output.manifest.files}, output.manifest)


def read_columns(data: bytes, *names: str) -> list[list[Any]]:
    table = pq.ParquetFile(pa.BufferReader(data)).read(list(names), use_threads=False)
    return [table[name].to_pylist() for name in names]


def from_files(files: Mapping[str, bytes], manifest: Manifest) -> Vocabulary:
    rules = manifest.settings.rules
    tokens, kinds = read_columns(files["vocab.parquet"], "token", "kind")
    merges = map(Merge, *read_columns(files["merges.parquet"], "left_id", "right_id", "id", "count"))
    ids = {tokens[token].decode(): token for token, kind in enumerate(kinds) if kind == "special"}
    special_ids = {text: ids[text] for text in rules.special_tokens}
    return Vocabulary(rules, tuple(tokens), special_ids, tuple(merges), manifest.foreign)
