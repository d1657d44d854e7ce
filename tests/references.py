"""Hugging Face and tiktoken, set up to do what we do."""

import base64
import json

import tiktoken
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from bpe.model.spelling import unspell
from bpe.splitting import dialects
from bpe.splitting.rules import SplitRules


def pre_tokenizer(pattern):
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern == "gpt2")
    if pattern in ("gpt2", "none"):
        return byte_level
    expressions = SplitRules.of(pattern).expressions
    if pattern.startswith("regex:"):
        expressions = [dialects.write(expressions[0], "huggingface").expression]
    splits = [pre_tokenizers.Split(Regex(expression), "isolated") for expression in expressions]
    return pre_tokenizers.Sequence([*splits, byte_level])


def hugging_face_words(pattern, text):
    return [unspell(word) for word, _ in pre_tokenizer(pattern).pre_tokenize_str(text)]


def hugging_face_model(documents, vocab_size, pattern="o200k", min_frequency=2, max_token_bytes=None, **options):
    """The `model` of a tokenizer.json."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer(pattern)
    if form := options.get("normalize"):
        tokenizer.normalizer = getattr(normalizers, form.upper())()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=min_frequency,
        max_token_length=max_token_bytes and max_token_bytes + 1,
        special_tokens=list(options.get("special_tokens", ())),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(documents, trainer)
    return json.loads(tokenizer.to_str())["model"]


def tiktoken_of(folder):
    settings = json.loads((folder / "manifest.json").read_text())["tiktoken"]
    lines = map(str.split, (folder / "tokenizer.tiktoken").read_text().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    return tiktoken.Encoding(
        "test", pat_str=settings["pattern"], mergeable_ranks=ranks, special_tokens=settings["special_tokens"]
    )
