"""Where other people's programs will get a model's files wrong."""

import json
from collections.abc import Collection, Iterator

from bpe.formats import huggingface, sentencepiece, tiktoken, transformers
from bpe.model.spelling import unspell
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
    """What is known before any training."""
    custom = [step.expressions[0] for step in rules.steps if isinstance(step, Pattern) and not step.is_named]
    readers: dict[dialects.Engine, tuple[str, str]] = {
        "huggingface": ("Hugging Face", huggingface.NAME),
        "tiktoken": ("tiktoken", tiktoken.NAME),
    }
    for expression in custom:
        for engine, (reader, file) in readers.items():
            if unequal := dialects.write(expression, engine).unequal:
                yield f"{reader} has no equal of {', '.join(unequal)} in the pattern, so {file} may give other ids"
    garbled = [token.text for token in rules.added if unspell(token.text) not in (None, token.text.encode())]
    if garbled and not rules.spacing:
        yield (
            f"Hugging Face's decoder will garble {', '.join(map(repr, garbled[:3]))}: it takes the accented letters "
            "of an added token for bytes. The ids are right; for its text, use ASCII"
        )


def of_files(vocabulary: Vocabulary, names: Collection[str]) -> Iterator[str]:
    """`names` are those of the files that are written."""
    rules = vocabulary.rules
    if rules.spacing:
        if tie := next((group for group in vocabulary.alphabet.ties if any(map(str.strip, group))), None):
            yield (
                f"{len(tie):,} pieces, such as {tie[0]!r}, have one score, which {huggingface.NAME} cannot say; "
                f"where they overlap, Hugging Face may give other ids than we and {sentencepiece.NAME} do"
            )
        return
    if "merges.txt" in names and any(vocabulary.tokens[m.left].startswith(b"#version") for m in vocabulary.merges):
        yield f"Hugging Face drops the lines of merges.txt that begin with #version; load {huggingface.NAME} instead"
    if tiktoken.NAME not in names:
        yield f"{tiktoken.NAME} is not written: {tiktoken.why_not(vocabulary)}"
        return
    # The pattern for phrases leaves no gaps.
    if not vocabulary.superwords and any(not (isinstance(step, Pattern) and step.is_named) for step in rules.steps):
        yield f"with {tiktoken.NAME}, tiktoken drops any text that the pattern does not match"
    if rules.normalize != "none":
        yield f"tiktoken does not normalize: apply {rules.normalize.upper()} to the text first"
    if nested := tiktoken.nested_tokens(rules):
        yield f"tiktoken may find {nested[0].text!r} where the text has a longer special token that begins so"
    if stripping := next((token.text for token in rules.added if token.strip_before or token.strip_after), None):
        yield f"tiktoken keeps the white space that {stripping!r} swallows"


def of_folder(vocabulary: Vocabulary, folder: Location, written: Collection[str] = ()) -> Iterator[str]:
    """What the files that are already in an output folder will do to the model."""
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
                f"beside a {transformers.MODEL_CONFIG} of type {kind}, AutoTokenizer splits text by {own.description} "
                f"with {own.normalize.upper()} and gives other ids; load {folder} with PreTrainedTokenizerFast"
            )


def llama_cpp_name(vocabulary: Vocabulary) -> str | None:
    splitting = vocabulary.rules.splitting
    name = next((name for steps, name in _LLAMA_CPP.items() if SplitRules(steps).splitting == splitting), None)
    return "llama-bpe" if name == "dbrx" and vocabulary.ignore_merges else name  # which looks words up whole


def of_shipping(vocabulary: Vocabulary) -> Iterator[str]:
    """What a finished tokenizer is expected to have."""
    roles = vocabulary.token_config.roles
    if lacking := [role for role in ("bos_token", "eos_token") if role not in roles]:
        flags = " and ".join(f"--{role.replace('_', '-')}" for role in lacking)
        yield f"torchtitan and litgpt want a {' and a '.join(lacking)} in the config; give {flags}"
    if "pad_token" not in roles:
        yield "there is no pad_token, so padding=True raises in transformers; give --pad-token"
    if not (llama_cpp_name(vocabulary) or vocabulary.rules.spacing):
        yield f"llama.cpp has no name for this way of splitting ({vocabulary.rules.description})"
