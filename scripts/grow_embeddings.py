#!/usr/bin/env python3
"""Extend a small language model's tokenizer, and grow its embeddings by the lines in docs/extending.md.

It needs torch and transformers, and prints the model's loss on held-out text before and after.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import bpe
import pipelines

MANUAL = Path(__file__).parent.parent / "docs/extending.md"
ENGLISH = "The ferry leaves at a quarter past seven, and in winter it is often the only way off the island."
PASSAGE = 400  # characters


def grow(model: Any, folder: str) -> None:
    (lines,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text().partition("## Growing the embeddings")[2], re.S)
    exec(lines, {"model": model, "folder": folder})


def judge(model: Any, tokenizer: Any, text: str) -> str:
    """Tokens, and bits for each byte, which can be compared across vocabularies."""
    tokens, nats = 0, 0.0
    for start in range(0, len(text), PASSAGE):
        ids = tokenizer.encode(text[start : start + PASSAGE], add_special_tokens=False)
        batch = torch.tensor([[tokenizer.eos_token_id, *ids]])
        with torch.no_grad():
            nats += model(batch, labels=batch).loss.item() * len(ids)
        tokens += len(ids)
    return f"{tokens:,} | {nats / math.log(2) / len(text.encode()):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="text in the new language, as for bpe train")
    parser.add_argument("heldout", type=Path, help="a plain-text file; its first 8,000 characters are used")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=4000, help="how many to add")
    arguments = parser.parse_args()
    text, base = arguments.heldout.read_text("utf-8-sig")[:8000], f"hf://{arguments.model}"

    def load() -> Any:
        return AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)

    with tempfile.TemporaryDirectory() as folder:
        size = bpe.Tokenizer.load(base).vocab_size + arguments.tokens
        pipelines.train(arguments.corpus, base=base, vocab_size=size, output=folder, quiet=True)
        old, new = AutoTokenizer.from_pretrained(arguments.model), AutoTokenizer.from_pretrained(folder)
        grown, resized = load(), load()
        grow(grown, folder)
    torch.manual_seed(0)
    resized.resize_token_embeddings(len(new))
    print("| Model | Held-out tokens | Bits a byte | English tokens | Bits a byte |\n|---|---|---|---|---|")
    rows = {"The base": (load(), old), "Grown from the pieces": (grown, new), "Only resized": (resized, new)}
    for name, (model, tokenizer) in rows.items():
        print(f"| {name} | {judge(model, tokenizer, text)} | {judge(model, tokenizer, ENGLISH)} |")


if __name__ == "__main__":
    main()
