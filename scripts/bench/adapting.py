"""The suites of `bpe adapt`: how well an adapted model predicts text, and how much memory adapting takes."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bpe import Tokenizer
from scripts.bench.base import BPE, HERE, Bench, install
from scripts.bench.measure import Command, print_table, run
from scripts.bench.suites import SMOLLM2

PASSAGES = 24  # for each language
PASSAGE_LENGTH = 300  # characters


def passages_of(text: str) -> list[str]:
    """Return passages from evenly spaced places in a text. Each begins and ends at a space."""
    starts = (text.index(" ", number * len(text) // PASSAGES) + 1 for number in range(PASSAGES))
    return [text[start : start + PASSAGE_LENGTH].rpartition(" ")[0] for start in starts]


def generate_checkpoint(folder: Path, tokenizer: Path, width: int, layers: int) -> int:
    """Write an untied Llama checkpoint of bfloat16 zeros, as one sparse file. Return the size of its weights."""
    rows = Tokenizer.load(tokenizer).vocab_size
    shapes = {"model.embed_tokens.weight": [rows, width], "lm_head.weight": [rows, width]}
    shapes |= {f"model.layers.{layer}.mlp.up_proj.weight": [32_768, width] for layer in range(layers)}
    header = {}
    end = 0
    for name, shape in shapes.items():
        start = end
        end += 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    folder.mkdir(parents=True)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": rows}))
    shutil.copy(tokenizer / "tokenizer.json", folder)
    return end


class Adapting(Bench):
    def _russian_smollm2(self) -> Path:
        text = self.corpora.russian() / "train.jsonl"
        run(self._ours(text, "--base", SMOLLM2, "--script", "Cyrillic", "--vocab-size", 53_152, name="smollm2-ru"))
        return self.out / "smollm2-ru"

    def _adapt(self, checkpoint: object, tokenizer: Path, output: Path) -> Command:
        return [BPE, "adapt", str(checkpoint), "--tokenizer", tokenizer, "--output", output, "--overwrite", "--json"]

    def _torch_python(self) -> Path:
        python = self.corpora.folder / "torch/bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "torch==2.13.0"], check=True)  # uv would fetch CUDA too
        install(python, "transformers==5.27.1")
        return python

    def adapting(self) -> None:
        """Bits per byte of SmolLM2 with Russian tokens, beside the base and transformers' own resizing."""
        tokenizer = self._russian_smollm2()
        adapted = self.out / "smollm2-ru-model"
        run(self._adapt(SMOLLM2, tokenizer, adapted))
        lines = (self.corpora.jsonl("small") / "heldout/english.jsonl").read_bytes().splitlines()
        texts = {
            "English": "".join(json.loads(line)["text"] for line in lines),
            "Russian": (self.corpora.russian() / "heldout.txt").read_text("utf-8"),
        }
        passages = self.out / "passages.json"
        passages.write_text(json.dumps({language: passages_of(text) for language, text in texts.items()}))
        base = SMOLLM2.removeprefix("hf://")
        models: dict[str, Command] = {
            "The base": [base],
            "`bpe adapt`": [adapted],
            "`resize_token_embeddings`": [base, "--resize-for", tokenizer],
        }
        python = self._torch_python()
        rows = []
        for name, (model, *options) in models.items():
            figures = run([python, HERE / "bits.py", model, passages, *options]).summary
            row = [name]
            for language in texts:
                row += [f"{figures[language]['tokens']:,}", f"{figures[language]['bits_per_byte']:.4f}"]
            rows.append(row)
        header = ["Model", "English tokens", "Bits per byte", "Russian tokens", "Bits per byte"]
        print_table("Adapting a model", header, rows)

    def checkpoints(self) -> None:
        """Peak memory of adapting generated checkpoints of up to 6 GB."""
        new = self._russian_smollm2()
        old = self.out / "smollm2"
        run(self._ours(SMOLLM2, job="export", name=old.name))
        rows = []
        for layers in (1, 12, 42):
            with tempfile.TemporaryDirectory(dir=self.out) as folder:
                size = generate_checkpoint(Path(folder, "old"), old, 2048, layers)
                result = run(self._adapt(Path(folder, "old"), new, Path(folder, "new")))
            rows.append([f"{size / 1e9:.1f}", f"{result.peak_bytes / 1e9:.2f}"])
        print_table("Memory of adapting", ["Checkpoint GB", "Peak GB"], rows)
