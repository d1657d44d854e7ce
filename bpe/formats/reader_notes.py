"""Notes and warnings about the ways in which other libraries will misread a tokenizer's files."""

import json
from collections.abc import Collection, Iterator

from bpe.formats import huggingface, tiktoken, transformers
from bpe.formats.families import family_of
from bpe.model.alphabet import Alphabet
from bpe.model.vocabulary import Vocabulary
from bpe.splitting import dialects
from bpe.splitting.pre_tokenizers import Digits, Pattern, PreTokenizer
from bpe.splitting.rules import SplitRules
from bpe.storage import Location

# llama.cpp's names for ways of splitting.
_LLAMA_CPP: dict[tuple[PreTokenizer, ...], str] = {
    (Pattern("gpt2"),): "gpt-2",
    (Pattern("llama3"),): "dbrx",
    (Pattern("qwen2"),): "qwen2",
    (Pattern("qwen3.5"),): "qwen35",
    (Pattern("o200k"),): "gpt-4o",
    (Pattern("tekken"),): "tekken",
    (Pattern("deepseek"),): "deepseek-v3",
    (Digits(individual=True), Pattern("gpt2")): "smollm",
}
# Beside a config.json of one of these types, transformers splits text its own way, whatever tokenizer.json says.
_OWN_SPLITTING = {
    "qwen2": SplitRules.of("qwen2", "nfc"),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"), SplitRules.of("qwen3.5", "nfc")),
}


def of_rules(rules: SplitRules) -> Iterator[str]:
    """Yield the notes that follow from the rules alone, and so can be shown before training."""
    custom = [step.expressions[0] for step in rules.steps if isinstance(step, Pattern) and not step.is_named]
    readers: dict[dialects.Engine, tuple[str, str]] = {
        "huggingface": ("Hugging Face", huggingface.NAME),
        "tiktoken": ("tiktoken", tiktoken.NAME),
    }
    for expression in custom:
        for engine, (reader, file) in readers.items():
            if unequal := dialects.write(expression, engine).unequal:
                yield f"{reader} has no equal of {', '.join(unequal)} in the pattern, so {file} may give other ids"
    yield from family_of(Alphabet.of(rules)).notes_on_rules(rules)


def of_files(vocabulary: Vocabulary, names: Collection[str]) -> Iterator[str]:
    """Yield the notes about a finished tokenizer. `names` are the files that are written."""
    return family_of(vocabulary.alphabet).notes_on_files(vocabulary, names)


def of_folder(vocabulary: Vocabulary, folder: Location, written: Collection[str] = ()) -> Iterator[str]:
    """Yield warnings about files in the output folder that will change how transformers loads the tokenizer."""
    there = set(folder.children()).difference(written)
    if overriding := [name for name in (*transformers.OVERRIDING, transformers.MORE_TEMPLATES) if name in there]:
        yield (
            f"{', '.join(overriding)} in {folder} will win over the new {transformers.CONFIG}; "
            "remove what belongs to an earlier tokenizer"
        )
    if transformers.MODEL_CONFIG in there:
        try:
            kind = json.loads((folder / transformers.MODEL_CONFIG).read())["model_type"]
            own = _OWN_SPLITTING[kind]
        except (ValueError, KeyError, TypeError):
            return
        if (own.splitting, own.normalize) != (vocabulary.rules.splitting, vocabulary.rules.normalize):
            yield (
                f"beside a {transformers.MODEL_CONFIG} of type {kind}, AutoTokenizer splits text by {own} "
                f"with {own.normalize.upper()} and gives other ids; load {folder} with PreTrainedTokenizerFast"
            )


def llama_cpp_name(vocabulary: Vocabulary) -> str | None:
    """Return llama.cpp's name for the tokenizer's pre-tokenizer, or None if it has none."""
    splitting = vocabulary.rules.splitting
    name = next((name for steps, name in _LLAMA_CPP.items() if SplitRules(steps).splitting == splitting), None)
    return "llama-bpe" if name == "dbrx" and vocabulary.ignore_merges else name  # which looks words up whole


def of_shipping(vocabulary: Vocabulary) -> Iterator[str]:
    """Yield warnings about what training and serving tools expect and this tokenizer lacks."""
    roles = vocabulary.token_config.roles
    if lacking := [role for role in ("bos_token", "eos_token") if role not in roles]:
        options = " and ".join(f"`{role}`" for role in lacking)
        yield f"torchtitan and litgpt want a {' and a '.join(lacking)} in the config; give {options}"
    if "pad_token" not in roles:
        yield "there is no pad_token, so padding=True raises in transformers; give `pad_token`"
    if family_of(vocabulary.alphabet).llama_cpp_needs_name and not llama_cpp_name(vocabulary):
        yield f"llama.cpp has no name for this way of splitting ({vocabulary.rules})"
