"""A vocabulary as files. The same vocabulary always gives the same bytes."""

import base64
import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe.formats import huggingface
from bpe.model.encoder import Encoder
from bpe.model.spelling import readable
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import CUSTOM
from bpe.words.texts import Texts, to_arrow

NEW_TOKENS = "new_tokens.parquet"
TIKTOKEN = "tokenizer.tiktoken"
NAMES = (
    *("vocab.parquet", "merges.parquet", "vocab.json", "merges.json", "merges.txt"),
    *("tokenizer_config.json", "tokenizer.json", TIKTOKEN, NEW_TOKENS),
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
    if _ranks_suffice(vocabulary):
        ranks = vocabulary.ordinary_ids.items()
        files[TIKTOKEN] = b"".join(b"%s %d\n" % (base64.b64encode(text), token) for text, token in ranks)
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


def _ranks_suffice(vocabulary: Vocabulary) -> bool:
    """Whether tiktoken, which knows ids but no merges, would encode as the merges do."""
    is_ours = all(merge.frequency is not None for merge in vocabulary.merges)  # then every token is reachable
    is_ours &= len(vocabulary.merges) + 256 == len(vocabulary.ordinary_ids)
    in_order = all(a.token < b.token for a, b in itertools.pairwise(vocabulary.merges))
    return in_order and (is_ours or not Encoder(vocabulary).unreachable)


def tiktoken_settings(vocabulary: Vocabulary) -> dict[str, Any]:
    """What `tiktoken.Encoding` needs beside the ranks."""
    rules = vocabulary.rules
    pattern = rules.expression or r"[\s\S]+"
    if rules.pattern.startswith(CUSTOM) and ("$" in pattern or "^" in pattern.replace("[^", "")):
        pattern = "(?m)" + pattern
    return {"pattern": pattern, "special_tokens": vocabulary.special_ids}


def export_warnings(vocabulary: Vocabulary, files: dict[str, bytes]) -> list[str]:
    rules = vocabulary.rules
    if TIKTOKEN not in files:
        return [f"{TIKTOKEN} is not written: the base model's ids cannot serve as tiktoken's ranks"]
    warnings = []
    if rules.pattern.startswith(CUSTOM):
        warnings.append(f"with {TIKTOKEN}, tiktoken drops any text that the pattern does not match")
    if rules.normalize != "none":
        warnings.append(f"tiktoken does not normalize: apply {rules.normalize.upper()} to the text first")
    return warnings
