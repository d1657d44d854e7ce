"""Print a language model's tokens and bits per byte on some passages, as JSON. It needs torch and transformers."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def measure(model: Any, tokenizer: Any, passages: list[str]) -> dict[str, float]:
    """Score each passage after an EOS. Unlike the loss per token, bits per byte can be compared across vocabularies."""
    tokens = 0
    nats = 0.0
    for passage in passages:
        ids = tokenizer.encode(passage, add_special_tokens=False)
        batch = torch.tensor([[tokenizer.eos_token_id, *ids]])
        with torch.no_grad():
            nats += model(batch, labels=batch).loss.item() * len(ids)
        tokens += len(ids)
    return {"tokens": tokens, "bits_per_byte": nats / math.log(2) / len("".join(passages).encode())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("passages", type=Path, help="a JSON object with a list of passages for each language")
    parser.add_argument("--resize-for", metavar="TOKENIZER", help="use this tokenizer, and transformers' own resizing")
    arguments = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(arguments.resize_for or arguments.model)
    if arguments.resize_for:
        torch.manual_seed(0)
        model.resize_token_embeddings(len(tokenizer))
    languages = json.loads(arguments.passages.read_text())
    print(json.dumps({name: measure(model, tokenizer, passages) for name, passages in languages.items()}))


if __name__ == "__main__":
    main()
