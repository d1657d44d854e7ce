"""tiktoken's file of ranks: a token in base64 and its id on each line."""

import base64
import itertools

from bpe.model.encoder import Encoder
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import CUSTOM
from bpe.types import Json

NAME = "tokenizer.tiktoken"


def files(vocabulary: Vocabulary) -> dict[str, bytes]:
    if not _ranks_suffice(vocabulary):
        return {}
    ranks = vocabulary.ordinary_ids.items()
    return {NAME: b"".join(b"%s %d\n" % (base64.b64encode(text), token) for text, token in ranks)}


def _ranks_suffice(vocabulary: Vocabulary) -> bool:
    """Whether tiktoken, which knows ids but no merges, would encode as the merges do."""
    is_ours = all(merge.frequency is not None for merge in vocabulary.merges)  # then every token is reachable
    is_ours &= len(vocabulary.merges) + 256 == len(vocabulary.ordinary_ids)
    in_order = all(a.token < b.token for a, b in itertools.pairwise(vocabulary.merges))
    return in_order and (is_ours or not Encoder(vocabulary).unreachable)


def settings(vocabulary: Vocabulary) -> Json:
    """What `tiktoken.Encoding` needs beside the ranks."""
    rules = vocabulary.rules
    pattern = rules.expression or r"[\s\S]+"
    if rules.pattern.startswith(CUSTOM) and ("$" in pattern or "^" in pattern.replace("[^", "")):
        pattern = "(?m)" + pattern
    return {"pattern": pattern, "special_tokens": vocabulary.special_ids}


def warnings(vocabulary: Vocabulary, files: dict[str, bytes]) -> list[str]:
    rules = vocabulary.rules
    if NAME not in files:
        return [f"{NAME} is not written: the base model's ids cannot serve as tiktoken's ranks"]
    warnings = []
    if rules.pattern.startswith(CUSTOM):
        warnings.append(f"with {NAME}, tiktoken drops any text that the pattern does not match")
    if rules.normalize != "none":
        warnings.append(f"tiktoken does not normalize: apply {rules.normalize.upper()} to the text first")
    return warnings
