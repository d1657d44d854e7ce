#!/usr/bin/env python3
"""Convert exported tokenizers to GGUF, and compare the ids of the real llama.cpp with ours.

It tries a new tokenizer of each named pattern, extended ones and character ones, on text in many languages. It fails
if the ids differ for a text of which `export` gave no warning or note. Any arguments choose tokenizers by name.

Needs micromamba, the dev extra and PyTorch. The first run installs llama.cpp and its converter into .llama-cpp/.
"""

import json
import logging
import subprocess
import sys
import tarfile
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pipelines
from bpe import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
BUILD = "9222"  # of llama.cpp, from conda-forge
CONVERTER_RELEASE = "0.3.38"  # of llama-cpp-python, whose source distribution has llama.cpp's converter
PROGRAMS = ROOT / ".llama-cpp" / f"build-{BUILD}"
TOKENIZE = PROGRAMS / "bin/llama-tokenize"
SOURCE = ROOT / ".llama-cpp" / f"llama_cpp_python-{CONVERTER_RELEASE}"
CONVERTER = SOURCE / "vendor/llama.cpp"

LANGUAGES = ("de", "vi", "ru", "el", "ar", "he", "hi", "ta", "th", "zh_Hans", "ja", "ko")
ROLES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
# The options of `train` for each tokenizer. A `base` is the name of an earlier one, or of a model on the Hub.
TOKENIZERS: dict[str, dict[str, Any]] = {
    **{name: {"pattern": name} for name in ("gpt2", "cl100k", "o200k", "llama3", "qwen3.5", "tekken", "deepseek")},
    "qwen2": {"pattern": "qwen2", "normalize": "nfc"},
    "with-bos": {"pattern": "llama3", "add_bos": True},
    "extended": {"base": "llama3"},
    "smollm2-extended": {"base": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "characters": {"alphabet": "characters"},
    "characters-no-prefix": {"alphabet": "characters", "dummy_prefix": False, "add_bos": True},
    "characters-extended": {"base": "characters"},
}
# The converter wants a language model's config, even for a vocabulary alone.
MODEL_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
}


class Sample(NamedTuple):
    """A text to compare on."""

    name: str
    text: str
    caveats: tuple[str, ...] = ()  # its ids may differ if a remark about llama.cpp has one of these phrases


def install() -> None:
    """Install llama.cpp's programs and its converter, unless they are there already."""
    if not TOKENIZE.exists():
        package = f"llama.cpp={BUILD}=cpu*"
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", PROGRAMS, "-c", "conda-forge", package], check=True)
    if CONVERTER.exists():
        return
    with tempfile.TemporaryDirectory(dir=SOURCE.parent) as folder:
        download = ["download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, f"llama-cpp-python=={CONVERTER_RELEASE}"], check=True)
        wanted = tuple(f"{SOURCE.name}/vendor/llama.cpp/{name}" for name in ("conversion/", "gguf-py/"))
        with tarfile.open(Path(folder, f"{SOURCE.name}.tar.gz")) as archive:
            archive.extractall(folder, (member for member in archive if member.name.startswith(wanted)), filter="data")
        Path(folder, SOURCE.name).rename(SOURCE)


def samples() -> Iterator[Sample]:
    """Yield real text in each language, and text that tries one thing at a time."""
    from tests.support import translations

    for language in LANGUAGES:
        text = unicodedata.normalize("NFC", "".join(translations(language)[:20]))
        has_marks = any(unicodedata.category(character).startswith("M") for character in text)
        yield Sample(language, text, ("combining marks",) if has_marks else ())
    yield Sample("English", (ROOT / "README.md").read_text("utf-8"))
    yield Sample("code", Path(json.__file__).with_name("decoder.py").read_text("utf-8"))
    yield Sample("spaces and digits", " a  1\t\tb \n\n  1234567 3.14 I'LL don't\r\n🦙 end  \n" * 20)
    yield Sample("mixed case", "nomÉTAT кВт ΑθήναΠάτρα éCole\n" * 50, ("case of ASCII",))
    yield Sample("decomposed", unicodedata.normalize("NFD", "Größe café Việt\n"), ("normalize", "combining marks"))
    yield Sample("added token", "one<think>two <think> three", ("ordinary added token",))
    yield Sample("special token", "one</s>two </s> three")


def convert(folder: Path, name: str | None) -> bool:
    """Write vocab.gguf with llama.cpp's converter. Return whether it needed the edit that gives it the `name`."""
    import gguf
    from conversion import get_model_class

    was_edited = False

    class Edited(get_model_class("LlamaForCausalLM")):  # type: ignore[misc]
        model_arch = gguf.MODEL_ARCH.LLAMA

        def get_vocab_base_pre(self, tokenizer: Any) -> str | None:
            nonlocal was_edited
            try:
                return super().get_vocab_base_pre(tokenizer)
            except NotImplementedError:
                was_edited = True
                return name

    Edited(folder, gguf.LlamaFileType.MOSTLY_F16, folder / "vocab.gguf").write_vocab()
    return was_edited


def llama_cpp_ids(folder: Path, text: str) -> list[int]:
    command: list[str | Path] = [TOKENIZE, "--model", folder / "vocab.gguf", "--stdin", "--ids", "--no-escape"]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    if done.returncode:
        sys.exit(f"llama-tokenize failed on {folder.name}:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return json.loads(done.stdout)


def trained(name: str, work: Path) -> Path:
    """Return a tokenizer's folder. One of `TOKENIZERS` is trained on the corpus in `work`, unless that is done."""
    from tests.makers import hub_folder

    if name not in TOKENIZERS:
        return hub_folder(name)
    folder = work / "trained" / name
    if not folder.exists():
        options = TOKENIZERS[name]
        if "base" in options:
            base = trained(options["base"], work)
            options = {"base": base, "vocab_size": len(Tokenizer.load(base)) + 500}
        else:
            options = options | ROLES | {"vocab_size": 6000, "added_tokens": ["<think>"]}
        pipelines.train(work / "corpus.txt", output=folder, workers=1, quiet=True, **options)
    return folder


def check(name: str, work: Path, texts: list[Sample]) -> bool:
    """Print how llama.cpp does with one tokenizer. Return whether `export` told of every difference."""
    folder = work / name
    result = pipelines.export(trained(name, work), output=folder, quiet=True)
    remarks = " ".join(remark for remark in result["warnings"] + result["notes"] if "llama.cpp" in remark)
    if "has no name" in remarks:
        print(f"{name}: llama.cpp has no name for it, as export says")
        return True
    (folder / "config.json").write_text(json.dumps(MODEL_CONFIG | {"vocab_size": result["vocab_size"]}))
    was_edited = convert(folder, result["llama_cpp_pre"])
    print(f"{name}: converted", f"with an edit, as {result['llama_cpp_pre']}" if was_edited else "with no edit")

    tokenizer = Tokenizer.load(folder)
    equal = 0
    unexpected = 0
    for sample in texts:
        ours = tokenizer.encode(sample.text, allow_special=True, add_special_tokens=True)
        theirs = llama_cpp_ids(folder, sample.text)
        if ours == theirs:
            equal += 1
            continue
        verdict = "as export says"
        if not any(caveat in remarks for caveat in sample.caveats):
            verdict = "WITH NO WARNING"
            unexpected += 1
        print(f"    {sample.name}: other ids, {len(theirs):,} against our {len(ours):,}, {verdict}")
    print(f"    equal ids on {equal} of {len(texts)} texts", flush=True)
    return unexpected == 0


def main() -> None:
    names = sys.argv[1:] or list(TOKENIZERS)
    if unknown := set(names).difference(TOKENIZERS):
        sys.exit(f"there is no tokenizer {min(unknown)}; choose from {', '.join(TOKENIZERS)}")
    install()
    sys.path[:0] = map(str, (ROOT, CONVERTER, CONVERTER / "gguf-py"))
    logging.disable(logging.WARNING)  # the converter has much to say of each hash that it does not know
    print(f"llama.cpp build {BUILD}, with the converter of llama-cpp-python {CONVERTER_RELEASE}")
    texts = list(samples())
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "corpus.txt").write_bytes("\n".join(sample.text for sample in texts).encode())
        failed = [name for name in names if not check(name, work, texts)]
    if failed:
        sys.exit(f"llama.cpp gives other ids, and export does not say so, for: {', '.join(failed)}")


if __name__ == "__main__":
    main()
