"""Convert between the normalizer and pre-tokenizer of a tokenizer.json and our rules for splitting."""

import itertools
from collections.abc import Iterator, Sequence

import regex

from bpe.errors import InputError, NotReproducible, refuse
from bpe.formats import compat
from bpe.splitting import dialects
from bpe.splitting.pre_tokenizers import Digits, Pattern, PrefixSpace, PreTokenizer, patterns_of
from bpe.splitting.rules import SplitRules
from bpe.types import Json

_BUILT_IN = Pattern("gpt2")  # ByteLevel's own expression


def byte_level(*, use_regex: bool, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": False, "use_regex": use_regex}


def _can_write(steps: Sequence[PreTokenizer]) -> bool:
    """Return whether Hugging Face has a pre-tokenizer for each of these."""
    return all(isinstance(step, Pattern | Digits | PrefixSpace) for step in steps)


def write(steps: Sequence[PreTokenizer]) -> Json:
    """Return the `pre_tokenizer` of a byte-level tokenizer.json. Its ByteLevel part takes over what it can."""
    waiting = list(steps)
    use_regex = waiting[-1:] == [_BUILT_IN]
    if use_regex:
        waiting.pop()
    add_prefix_space = waiting[-1:] == [PrefixSpace()]
    if add_prefix_space:
        waiting.pop()
    last = byte_level(use_regex=use_regex, add_prefix_space=add_prefix_space)
    parts = [part for step in waiting for part in _written(step)]
    return {"type": "Sequence", "pretokenizers": [*parts, last]} if parts else last


def _written(step: PreTokenizer) -> Iterator[Json]:
    if isinstance(step, Digits):
        yield {"type": "Digits", "individual_digits": step.individual}
        return
    assert isinstance(step, Pattern), "a prefix space comes only before ByteLevel's own expression"
    for expression in step.expressions:
        spelled = expression if step.is_named else dialects.write(expression, "huggingface").expression
        yield {"type": "Split", "pattern": {"Regex": spelled}, "behavior": "Isolated", "invert": False}


def split_alike(first: SplitRules, second: SplitRules) -> bool:
    """Return whether two sets of rules give the same words, even if one was respelled for a tokenizer.json."""
    if not _can_write((*first.steps, *second.steps)):
        return first.steps == second.steps
    return first.splitting == second.splitting or write(first.steps) == write(second.steps)


def flattened(part: Json | None, key: str) -> list[Json]:
    """Return the parts of a normalizer or pre-tokenizer, with each Sequence replaced by its list under `key`."""
    if part and part["type"] == "Sequence":
        return [step for inner in part[key] for step in flattened(inner, key)]
    return [part] if part else []


def read_normalizer(normalizer: Json | None) -> str:
    forms = [step["type"] for step in flattened(normalizer, "normalizers")]
    if forms not in ([], ["NFC"], ["NFKC"]):
        refuse(f"the normalizer {' + '.join(forms)}")
    return forms[0].lower() if forms else "none"


def _is_written_from(parts: list[Json], steps: Sequence[PreTokenizer]) -> bool:
    """Return whether this or an earlier release writes these parts for these pre-tokenizers."""
    if not _can_write(steps):
        return False
    written = flattened(write(steps), "pretokenizers")
    return parts in (written, compat.pre_tokenizers_of_1_0(written, steps))


def read(pre_tokenizer: Json | None, expected: tuple[PreTokenizer, ...] | None = None) -> tuple[PreTokenizer, ...]:
    """Return our pre-tokenizers for the `pre_tokenizer` of a byte-level tokenizer.json.

    If we wrote the file from `expected`, that is returned, even where Hugging Face cannot express it exactly.
    """
    parts = flattened(pre_tokenizer, "pretokenizers")
    if expected is not None and _is_written_from(parts, expected):
        return expected
    kinds = [part["type"] for part in parts]
    if kinds[-1:] != ["ByteLevel"] or not {"Split", "Digits"}.issuperset(kinds[:-1]):
        refuse(f"the pre_tokenizer {' + '.join(kinds)}" if kinds else "no ByteLevel pre_tokenizer")
    steps: list[PreTokenizer] = []
    for kind, group in itertools.groupby(parts[:-1], lambda part: part["type"]):
        alike = list(group)
        steps += _splits(alike) if kind == "Split" else [Digits(part["individual_digits"]) for part in alike]
    if parts[-1].get("add_prefix_space", True):
        steps.append(PrefixSpace())
    if parts[-1].get("use_regex", True):
        steps.append(_BUILT_IN)
    return tuple(steps)


def _splits(parts: list[Json]) -> Sequence[PreTokenizer]:
    expressions = [part["pattern"].get("Regex") or regex.escape(part["pattern"]["String"]) for part in parts]
    try:
        patterns = patterns_of(expressions, "huggingface")
    except InputError as error:
        raise NotReproducible(str(error)) from None
    for number, part in enumerate(parts):
        # A named pattern of one step leaves no gaps, so keeping only its matches is the same as isolating them.
        is_gapless = len(patterns) == len(parts) and patterns[number].is_named
        if part["behavior"] != "Isolated" and not (is_gapless and part["behavior"] == "Removed" and part["invert"]):
            refuse(f"the Split behavior {part['behavior']}")
    return patterns
