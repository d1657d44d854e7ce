"""Write and read Hugging Face's tokenizer.json."""

import json
from typing import NoReturn

from bpe.errors import InputError
from bpe.model.spelling import spell, unspell
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.splitting.rules import CUSTOM, PATTERNS, SplitRules, check_pattern
from bpe.types import Json

_ROLES = {"<|endoftext|>": "eos_token", "</s>": "eos_token", "<s>": "bos_token", "<pad>": "pad_token"}


def spellings(vocabulary: Vocabulary) -> list[str]:
    """Each token's key in vocab.json. A special token's is its own text."""
    spelled = [spell(token) for token in vocabulary.tokens]
    for text, token in vocabulary.special_ids.items():
        spelled[token] = text
    return spelled


def _byte_level(use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}


def tokenizer_json(vocabulary: Vocabulary, ids: dict[str, int], merges: list[list[str]]) -> Json:
    rules = vocabulary.rules
    pre_tokenizer = _byte_level(use_regex=rules.pattern == "gpt2")
    if rules.pattern not in ("gpt2", "none"):
        split = {
            "type": "Split",
            "pattern": {"Regex": rules.expression},
            "behavior": "Isolated",
            "invert": False,
        }
        pre_tokenizer = {"type": "Sequence", "pretokenizers": [split, pre_tokenizer]}
    added_tokens = [
        {
            "id": token,
            "content": text,
            "single_word": False,
            "lstrip": text in rules.strip_before,
            "rstrip": text in rules.strip_after,
            "normalized": False,
            "special": True,
        }
        for text, token in vocabulary.special_ids.items()
    ]
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": added_tokens,
        "normalizer": None if rules.normalize == "none" else {"type": rules.normalize.upper()},
        "pre_tokenizer": pre_tokenizer,
        "post_processor": vocabulary.foreign.get("post_processor"),
        "decoder": _byte_level(use_regex=True),
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": vocabulary.foreign.get("ignore_merges", False),
            "vocab": ids,  # special tokens too: an added token whose id leaves a gap would be renumbered
            "merges": merges,
        },
    }


def tokenizer_config(vocabulary: Vocabulary) -> Json:
    roles = {_ROLES[token]: token for token in vocabulary.special_ids if token in _ROLES}
    return {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False, **roles}


def _refuse(what: str) -> NoReturn:
    raise InputError(f"it has {what}, which beam-bpe cannot reproduce exactly")


def read_tokenizer_json(data: bytes, name: str) -> Vocabulary:
    try:
        return _vocabulary(json.loads(data))
    except InputError as error:
        raise InputError(f"cannot use {name}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is not a tokenizer.json, or is damaged: {cause}") from None


def _vocabulary(file: Json) -> Vocabulary:
    model = file["model"]
    kind = model.get("type") or ("BPE" if "merges" in model else "WordPiece or Unigram")
    if kind != "BPE":
        _refuse(f"a {kind} model")
    for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(setting):
            _refuse(f"{setting} = {model[setting]!r}")
    added = file.get("added_tokens") or []
    rules = _rules(file, added)
    ids = dict(model["vocab"])
    for token in added:
        if ids.setdefault(token["content"], token["id"]) != token["id"]:
            _refuse(f"two ids for {token['content']!r}")
    if sorted(ids.values()) != list(range(len(ids))):
        _refuse("gaps or repeats among its ids")

    special_ids = {text: ids[text] for text in rules.special_tokens}
    tokens = [b""] * len(ids)
    for spelled, token in ids.items():
        tokens[token] = (spelled.encode() if spelled in special_ids else unspell(spelled)) or _refuse(
            f"the token {spelled!r}, which is not byte-level"
        )
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    merges = tuple(Merge(ids[left], ids[right], ids[left + right]) for left, right in pairs)
    if {token for merge in merges for token in merge[:3]} & set(special_ids.values()):
        _refuse("a special token that takes part in a merge")

    foreign = {"ignore_merges": True} if model.get("ignore_merges") else {}
    if (file.get("post_processor") or {}).get("type", "ByteLevel") != "ByteLevel":
        foreign["post_processor"] = file["post_processor"]
    vocabulary = Vocabulary(rules, tuple(tokens), special_ids, merges, foreign)
    if missing := [byte for byte in range(256) if bytes([byte]) not in vocabulary.ordinary_ids]:
        _refuse(f"no token for {len(missing)} of the 256 bytes")
    return vocabulary


def _steps(part: Json | None, key: str) -> list[Json]:
    if part and part["type"] == "Sequence":
        return [step for inner in part[key] for step in _steps(inner, key)]
    return [part] if part else []


def _rules(file: Json, added: list[Json]) -> SplitRules:
    normalizers = [step["type"] for step in _steps(file.get("normalizer"), "normalizers")]
    if normalizers not in ([], ["NFC"], ["NFKC"]):
        _refuse(f"the normalizer {' + '.join(normalizers)}")
    for token in added:
        if not token.get("special"):
            _refuse(f"the added token {token['content']!r}, which is not special")
        if token.get("single_word") or (normalizers and token.get("normalized")):
            _refuse(f"single_word or normalized set on the added token {token['content']!r}")
    return SplitRules(
        _pattern(_steps(file.get("pre_tokenizer"), "pretokenizers")),
        normalizers[0].lower() if normalizers else "none",
        tuple(token["content"] for token in added),
        tuple(token["content"] for token in added if token.get("lstrip")),
        tuple(token["content"] for token in added if token.get("rstrip")),
    )


def _pattern(steps: list[Json]) -> str:
    kinds = [step["type"] for step in steps]
    if kinds not in (["ByteLevel"], ["Split", "ByteLevel"]):
        _refuse(f"the pre_tokenizer {' + '.join(kinds)}" if kinds else "no ByteLevel pre_tokenizer")
    if steps[-1].get("add_prefix_space", True):
        _refuse("add_prefix_space = true")
    use_regex = steps[-1].get("use_regex", True)
    if len(steps) == 1:
        return "gpt2" if use_regex else "none"
    split = steps[0]
    if use_regex or "Regex" not in split["pattern"]:
        _refuse("a Split pre_tokenizer that is not the only regular expression")
    expression = split["pattern"]["Regex"]
    name = next((name for name, known in PATTERNS.items() if known == expression), None)
    # A named pattern leaves no gaps, so keeping only its matches is the same as isolating them.
    if split["behavior"] != "Isolated" and not (name and split["behavior"] == "Removed" and split["invert"]):
        _refuse(f"the Split behavior {split['behavior']}")
    return name or check_pattern(CUSTOM + expression)
