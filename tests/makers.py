"""Other people's tokenizers, and their makers' own encoders. Nothing here is kept in the repository."""

import functools
import importlib.util
import json
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.support import unavailable, unguarded_environment

# The commit at which the tests read each repository on the Hugging Face Hub.
REVISIONS = {
    "EleutherAI/pythia-70m": "a39f36b100fe8a5377810d56c3f4789b9c53ac42",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/xlm-roberta-base": "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "answerdotai/ModernBERT-base": "8949b909ec900327062f0ebf497f51aef5e6f0c8",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}

# File by file, as transformers does it: a mirror of the Hub may be unable to list a snapshot.
_DOWNLOAD = """
import contextlib, sys
from huggingface_hub import errors, hf_hub_download

repository, revision = sys.argv[1:]
print(hf_hub_download(repository, "tokenizer.json", revision=revision))
for name in "config.json tokenizer_config.json special_tokens_map.json added_tokens.json chat_template.jinja".split():
    with contextlib.suppress(errors.EntryNotFoundError):
        hf_hub_download(repository, name, revision=revision)
"""
_PROBE = """
import sys
from huggingface_hub import get_hf_file_metadata, hf_hub_url

get_hf_file_metadata(hf_hub_url(sys.argv[1], "tokenizer.json", revision=sys.argv[2]))
"""


@functools.cache
def _run_once(code, name):
    command = [sys.executable, "-c", code, name, REVISIONS[name]]
    return subprocess.run(command, env=unguarded_environment(), text=True, capture_output=True)


def _ask_the_hub(code, name):
    """Run `code` for a repository, and return what it printed. Without the Hub, skip the test, or fail it in CI."""
    done = _run_once(code, name)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        unavailable(f"cannot get {name} from the Hugging Face Hub: {last_line}")
    return done.stdout.strip()


def hub_folder(name):
    """Return a folder with a repository's tokenizer files, from the Hub or from its local cache."""
    return Path(_ask_the_hub(_DOWNLOAD, name)).parent


def hub_url(name):
    """Return the hf:// URL of a repository's pinned commit, for a test that reads from the Hub itself."""
    _ask_the_hub(_PROBE, name)
    return f"hf://{name}@{REVISIONS[name]}"


def package_file(package, path):
    return Path(importlib.util.find_spec(package).submodule_search_locations[0], path)


@functools.cache
def qwen_folder():
    """Qwen's package, installed apart and without its many dependencies."""
    target = Path(sys.prefix, "share/qwen-agent")
    install = ["pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", target, "qwen-agent"]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True, env=unguarded_environment())
    return target / "qwen_agent/utils"


@functools.cache
def qwen():
    with mock.patch.dict(sys.modules, {"qwen_agent": mock.Mock(), "qwen_agent.log": mock.Mock()}):
        return runpy.run_path(str(qwen_folder() / "tokenization_qwen.py"))


TEKKEN = package_file("mistral_common", "data/tekken_240911.json")


@functools.cache
def spelling(pattern):
    """A named pattern as its makers spell it for tiktoken."""
    from llama_models.llama3.tokenizer import Tokenizer
    from tiktoken_ext import openai_public

    if pattern == "llama3":
        return Tokenizer.pat_str
    if pattern == "qwen2":
        return qwen()["PAT_STR"]
    if pattern == "qwen3.5":
        from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

        return PRETOKENIZE_REGEX
    if pattern == "tekken":
        return json.loads(TEKKEN.read_bytes())["config"]["pattern"]
    with mock.patch.object(openai_public, "load_tiktoken_bpe"):  # which would download the ranks
        return getattr(openai_public, {"gpt2": "r50k"}.get(pattern, pattern) + "_base")()["pat_str"]
