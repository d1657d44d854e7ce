"""Today's tokenizers, or files of their shape where the real one cannot be had, each with its maker's encoder."""

import atexit
import base64
import functools
import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import tiktoken
import tokenizers

from tests import makers
from tests.references import hugging_face_model
from tests.support import real_documents, write

HUB = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "pythia": "EleutherAI/pythia-70m",
    "modernbert": "answerdotai/ModernBERT-base",
    "whisper": "openai/whisper-tiny",
    "roberta": "FacebookAI/roberta-base",
    "gpt2": "openai-community/gpt2",
}
OPTIONS = {
    "llama3": {"pattern": "llama3"},
    "llama4": {"pattern": "o200k"},
    "qwen": {"pattern": "qwen2", "normalize": "nfc"},
}
BUILT = ["qwen3", "qwen3.5", "deepseek", "llama3-converted", "gpt-oss", "phi-4", "prefix-space", "chain"]
BUILT += ["falcon", "command-r", "deepseek-coder"]
NAMES = [*HUB, *OPTIONS, "tekken", *BUILT]

SINGLE_DIGITS = {"type": "Digits", "individual_digits": True}
DEEPSEEK = [
    "\\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


@functools.cache
def path(name):
    if name in HUB:
        return makers.hub_folder(HUB[name])
    if name in ("llama3", "llama4"):
        return makers.package_file("llama_models", f"{name}/tokenizer.model")
    if name in ("qwen", "tekken"):
        return makers.TEKKEN if name == "tekken" else makers.qwen_folder() / "qwen.tiktoken"
    folder = Path(tempfile.mkdtemp(prefix="shape-"))
    atexit.register(shutil.rmtree, folder)
    return write(folder / "tokenizer.json", json.dumps(_built(name)))


@functools.cache
def makers_encoder(name):
    """A function from a text to its ids. Hugging Face's give special tokens theirs; the others take them as text."""
    if name in ("llama3", "llama4"):
        maker = __import__(f"llama_models.{name}.tokenizer", fromlist=["Tokenizer"]).Tokenizer(path(name))
        return functools.partial(maker.encode, bos=False, eos=False)
    if name == "qwen":
        lines = map(bytes.split, path(name).read_bytes().splitlines())
        ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
        encoding = tiktoken.Encoding(name, pat_str=makers.spelling("qwen2"), mergeable_ranks=ranks, special_tokens={})
        return lambda text: encoding.encode_ordinary(unicodedata.normalize("NFC", text))
    if name == "tekken":
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        return functools.partial(Tekkenizer.from_file(path(name)).encode, bos=False, eos=False)
    theirs = tokenizers.Tokenizer.from_file(str(path(name) / "tokenizer.json" if name in HUB else path(name)))
    return lambda text: theirs.encode(text, add_special_tokens=False).ids


def is_hugging_faces(name):
    return name in HUB or name in BUILT


def split(expression, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": behavior, "invert": invert}


def byte_level(add_prefix_space=False, use_regex=False):
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


@functools.cache
def _trained():
    """Without a pattern, so that merges reach across any place where a wrong split could be."""
    lines = [line for document in real_documents()[::2] for line in document.splitlines(keepends=True)]
    return json.dumps(hugging_face_model([*lines, *["a 1234567  1世界ひ, é!\n"] * 40], 3000, "none", max_token_bytes=8))


def file_of(steps, added=(), normalizer=None, **model):
    """A tokenizer.json. `added` holds each token's text and flags; they follow the vocabulary, and are not in it."""
    content = json.loads(_trained()) | model
    flags = ("special", "normalized", "lstrip", "rstrip", "single_word")
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, **{flag: flag in named for flag in flags}}
            for number, (text, *named) in enumerate(added, len(content["vocab"]))
        ],
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": byte_level(),
        "decoder": byte_level(),
        "model": content,
    }


def _built(name):
    chat = [("<|im_start|>", "special"), ("<|im_end|>", "special"), ("<think>",), ("</think>",)]
    if name in ("qwen3", "qwen3.5"):
        steps = [split(makers.spelling("qwen2" if name == "qwen3" else name)), byte_level()]
        vocab = json.loads(_trained())["vocab"] | {"ĠÐ¿Ð°ÑĢÐ¾Ð¼": 3000}  # no merge leads to " паром"
        return file_of(steps, chat, {"type": "NFC"}, vocab=vocab, continuing_subword_prefix="", end_of_word_suffix="")
    if name == "deepseek":
        added = [
            ("<｜end▁of▁sentence｜>", "special"),
            ("<｜User｜>", "normalized"),
            ("<|EOT|>", "special", "normalized"),
        ]
        steps, empty = [*map(split, DEEPSEEK), byte_level()], {"type": "Sequence", "normalizers": []}
        return file_of(steps, [*added, ("<think>", "normalized"), ("<s>", "special")], empty)
    if name == "llama3-converted":
        from transformers.convert_slow_tokenizer import TikTokenConverter

        converter = TikTokenConverter(str(path("llama3")), extra_special_tokens=["<|begin_of_text|>", "<|eot_id|>"])
        return json.loads(converter.converted().to_str())
    if name == "gpt-oss":
        content = file_of([split(makers.spelling("o200k")), byte_level()], chat, ignore_merges=True)
        for entry, number in zip(content["added_tokens"], (3001, 3002, 3005, 3020), strict=True):
            entry["id"] = content["model"]["vocab"][entry["content"]] = number
        return content
    if name == "phi-4":
        added = [("<|im_start|>", "special", "lstrip", "rstrip"), ("<s>", "special", "rstrip"), ("<think>", "lstrip")]
        return file_of([split(makers.spelling("llama3"), "Removed", invert=True), byte_level()], added)
    if name == "prefix-space":
        return file_of(
            [byte_level(add_prefix_space=True, use_regex=True)], [*chat, ("é!", "normalized")], {"type": "NFKC"}
        )
    if name == "falcon":
        steps = [{"type": "Punctuation", "behavior": "Contiguous"}, byte_level(use_regex=True)]
        return file_of([*steps, {"type": "Digits", "individual_digits": False}, split("[0-9][0-9][0-9]")], chat)
    if name == "command-r":
        vocab = json.loads(_trained())["vocab"] | {"™": 3000, "\u200d": 3001, "🙂": 3002, "é™": 3003}
        return file_of([SINGLE_DIGITS, byte_level(use_regex=True)], chat, {"type": "NFC"}, vocab=vocab)
    if name == "deepseek-coder":
        letters = "õ÷ÁýÀÿøúþüùöû"  # they spell the bytes that UTF-8 never has, and those have no tokens
        tokens = [token for token in json.loads(_trained())["vocab"] if token not in set(letters)]
        expressions = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+"]
        steps = [*map(split, expressions), SINGLE_DIGITS, byte_level()]
        added = [*((letter, "normalized") for letter in letters), ("<|EOT|>", "special", "normalized")]
        return file_of(steps, added, vocab={token: number for number, token in enumerate(tokens)})
    digits, comma = {"type": "Digits", "individual_digits": False}, split("") | {"pattern": {"String": "/"}}
    return file_of([comma, digits, split(r"(?<=a)B|\r\n"), byte_level(add_prefix_space=True, use_regex=True)], chat)
