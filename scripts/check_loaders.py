#!/usr/bin/env python3
"""Load what `tokenize` writes with the real data sets of Megatron, OLMo-core and datatrove.

Each stack gets 16-bit and 32-bit ids, and its samples are compared with the documents of the same job in `npy`.
For Megatron it also checks that each of our warnings is given exactly when it is true.

Needs the dev extra and PyTorch. The stacks are installed into a temporary folder, as tests/constraints.txt pins them.
"""

import argparse
import contextlib
import importlib.resources
import itertools
import json
import logging
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import pipelines

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {  # each stack, and the packages that its loader imports beyond the dev extra
    "megatron": ("megatron-core",),
    "olmo": ("ai2-olmo-core", "bettermap", "cached-path", "dataclass-extensions", "importlib-resources"),
    "datatrove": ("datatrove", "humanize", "loguru"),
}
LENGTH = 32  # of a sample, in tokens
SAMPLES = [6000, 50, 50]  # asked of Megatron for training, validation and test; more than one epoch has


class Output(NamedTuple):
    """A finished job."""

    folder: Path
    warnings: list[str]
    manifest: dict[str, Any]
    parts: list[list[list[int]]]  # the ids of each document of each part

    @property
    def vocab_size(self) -> int:
        return self.manifest["tokenizer"]["vocab_size"]

    @property
    def eos(self) -> int:
        return self.manifest["after"][0]


def write_corpus(folder: Path, documents: int) -> Path:
    """Write documents of a few words from the manual."""
    words = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split()
    rng = random.Random(documents)
    texts = (" ".join(rng.choices(words, k=rng.randint(1, 20))) for _ in range(documents))
    file = folder / f"corpus-{documents}.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return file


def tokenize(corpus: Path, tokenizer: Path, output: Path, to: str, **options: Any) -> Output:
    """Run a job in the format `to`, and again in `npy` to learn what each part should hold."""
    options = {"model": str(tokenizer), "overwrite": True, "quiet": True, "workers": 1, **options}
    summary = pipelines.tokenize(str(corpus), output=str(output), to=to, **options)  # type: ignore[arg-type]
    arrays = output.with_name(f"{output.name}-npy")
    pipelines.tokenize(str(corpus), output=str(arrays), to="npy", **options)
    parts = []
    for file in sorted(arrays.glob("part-*.npy")):
        offsets = np.load(file.with_name(file.name.replace("part", "offsets")))
        parts.append([ids.tolist() for ids in np.split(np.load(file), offsets[1:-1])])
    return Output(output, summary["warnings"], json.loads((output / "manifest.json").read_text()), parts)


def cut(documents: list[list[int]], length: int) -> list[list[int]]:
    """Join documents, and return the whole sequences of `length` that they make."""
    joined = list(itertools.chain(*documents))
    return [joined[start : start + length] for start in range(0, len(joined) - length + 1, length)]


def check_olmo(folder: Path, tokenizers: list[Path]) -> None:
    from olmo_core.data import NumpyFSLDatasetConfig, TokenizerConfig
    from olmo_core.data.utils import iter_document_indices

    for tokenizer in tokenizers:
        output = tokenize(write_corpus(folder, 2000), tokenizer, folder / "raw", "raw", parts=3)
        config = NumpyFSLDatasetConfig.glob(
            f"{output.folder}/part-*.bin",
            sequence_length=LENGTH,
            tokenizer=TokenizerConfig(vocab_size=output.vocab_size, eos_token_id=output.eos, pad_token_id=output.eos),
            work_dir=tempfile.mkdtemp(dir=folder),
        )
        dataset = config.build()
        dataset.prepare()
        samples = [dataset[index]["input_ids"].tolist() for index in range(len(dataset))]
        assert samples == [sample for part in output.parts for sample in cut(part, LENGTH)]
        for path, part in zip(dataset.paths, output.parts, strict=True):
            bounds = iter_document_indices(path, eos_token_id=output.eos, dtype=dataset.dtype)
            assert [stop - start for start, stop in bounds] == [len(document) for document in part]
        print(f"OLMo-core reads {len(samples):,} samples of {output.manifest['dtype']}")


def check_datatrove(folder: Path, tokenizers: list[Path]) -> None:
    from datatrove.utils.dataset import DatatroveFolderDataset

    for tokenizer in tokenizers:
        output = tokenize(write_corpus(folder, 2000), tokenizer, folder / "ds", "datatrove", parts=3, shuffle=1)
        name, token_size = (output.folder / "part-00000.ds.metadata").read_text().splitlines()[0].split("|")
        assert name == str(tokenizer)
        dataset = DatatroveFolderDataset(
            str(output.folder), LENGTH, "*.ds", recursive=False, token_size=int(token_size), return_positions=True
        )
        samples = [dataset[index] for index in range(len(dataset))]
        expected = [sample for part in output.parts for sample in cut(part, LENGTH + 1)]
        assert [sample["input_ids"].tolist() for sample in samples] == expected
        for sample, ids in zip(samples, expected, strict=True):  # the positions come from the index
            starts = [0, *(place + 1 for place, token in enumerate(ids[:-1]) if token == output.eos)]
            assert np.flatnonzero(sample["positions"].numpy() == 0).tolist() == starts
        print(f"datatrove reads {len(samples):,} samples of {output.manifest['dtype']}, and their positions")


class EmptySplit(Exception):
    """Megatron was about to count, without end, the epochs that it needs of a split with no tokens."""


def build_megatron(output: Output) -> list[Any]:
    """Build the three data sets as the manual's recipe does: by the default split, or from the validation side."""
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.utils import get_blend_from_list

    class Dataset(GPTDataset):
        def _get_num_epochs(self, num_tokens_per_epoch: int) -> int:
            if not num_tokens_per_epoch:
                raise EmptySplit
            return super()._get_num_epochs(num_tokens_per_epoch)

    def blend(folder: Path) -> Any:
        return get_blend_from_list((folder / "data-args.txt").read_text().split())

    data: dict[str, Any] = {"blend": blend(output.folder), "split": "969,30,1"}
    if (output.folder / "validation").exists():
        data = {"blend_per_split": [blend(output.folder), blend(output.folder / "validation"), None]}
    config = GPTDatasetConfig(
        random_seed=1,
        sequence_length=LENGTH,
        tokenizer=SimpleNamespace(vocab_size=output.vocab_size, eod=output.eos, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
        **data,
    )
    return BlendedMegatronDatasetBuilder(Dataset, SAMPLES, lambda: True, config).build()


def wrong_samples(dataset: Any, output: Output) -> int:
    """Count the samples, of the first 500, that are not full or have anything but pieces of the output's documents."""
    text = "".join(map(chr, itertools.chain([output.eos], *itertools.chain(*output.parts))))  # to search in
    eos = re.escape(chr(output.eos))
    wrong = 0
    for index in range(500):
        sample = dataset[index]
        ids = "".join(map(chr, sample["tokens"].tolist()))
        pieces = re.findall(f"(?=((?:^|{eos})[^{eos}]*{eos}?))", ids)  # each with the EOS on both of its sides
        is_known = all(piece in text for piece in pieces)
        wrong += not (is_known and sample["loss_mask"].all())
    return wrong


def is_warned(output: Output, words: str) -> bool:
    return any(words in warning for warning in output.warnings)


def check_megatron(folder: Path, tokenizers: list[Path]) -> None:
    corpus = write_corpus(folder, 2000)
    for number, tokenizer in enumerate(tokenizers):
        output = tokenize(corpus, tokenizer, folder / f"megatron-{number}", "megatron", parts=3)
        assert not is_warned(output, "Megatron")
        datasets = build_megatron(output)
        assert all(len(dataset) >= asked for dataset, asked in zip(datasets, SAMPLES, strict=True))
        assert not wrong_samples(datasets[0], output)
        print(f"Megatron reads {len(datasets[0]):,} samples of {output.manifest['dtype']} with its default split")
    check_megatron_validation(folder, tokenizers[0])
    check_megatron_small_parts(folder, tokenizers[0])
    check_megatron_cache(folder, tokenizers[0])


def check_megatron_validation(folder: Path, tokenizer: Path) -> None:
    output = tokenize(write_corpus(folder, 400), tokenizer, folder / "sides", "megatron", parts=3, validation=0.1)
    assert not is_warned(output, "Megatron")
    training, validation, _ = build_megatron(output)
    assert len(validation) >= SAMPLES[1]
    assert not wrong_samples(training, output)
    print("Megatron reads small parts with a validation side")


def check_megatron_small_parts(folder: Path, tokenizer: Path) -> None:
    for documents in (500, 501):
        output = tokenize(write_corpus(folder, documents), tokenizer, folder / f"of-{documents}", "megatron", parts=1)
        loads = False
        with contextlib.suppress(EmptySplit):
            loads = bool(build_megatron(output))
        assert is_warned(output, "--split") != loads
        print(f"Megatron {'loads' if loads else 'cannot load, as we warn,'} a part of {documents} documents")


def check_megatron_cache(folder: Path, tokenizer: Path) -> None:
    build_megatron(tokenize(write_corpus(folder, 600), tokenizer, folder / "cached", "megatron", parts=1))
    output = tokenize(write_corpus(folder, 700), tokenizer, folder / "cached", "megatron", parts=1)
    assert is_warned(output, "cached indexes")
    with contextlib.suppress(IndexError, ValueError, RuntimeError):  # a stale index may also give the wrong length
        assert wrong_samples(build_megatron(output)[0], output)
    for cache in output.folder.glob("part-*/cache"):
        shutil.rmtree(cache)
    assert not wrong_samples(build_megatron(output)[0], output)
    print("Megatron misreads new parts through its old cache, as we warn, and reads them once it is removed")


CHECKS = {"megatron": check_megatron, "olmo": check_olmo, "datatrove": check_datatrove}


def install(stack: str, target: Path, environment: dict[str, str]) -> None:
    """Install a stack's pinned packages into `target`."""
    command = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable, "--no-deps"]
    pins = {"UV_CONSTRAINT": (ROOT / "tests/constraints.txt").as_uri()}
    subprocess.run([*command, "--target", str(target), *PACKAGES[stack]], check=True, env=environment | pins)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stack", choices=CHECKS, action="append", help="a stack to check; by default, all")
    parser.add_argument("--packages", type=Path, help="a folder in which the stacks are installed already")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Megatron warns of every GPU library that is missing
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="bpe-loaders-") as name:
        folder = Path(name)
        stacks = arguments.stack or list(CHECKS)
        packages = arguments.packages or folder / "packages"
        if not arguments.packages:
            for stack in stacks:
                install(stack, packages, dict(os.environ))
        sys.path.insert(0, str(packages))
        small = folder / "tokenizer"
        corpus = str(write_corpus(folder, 2000))
        pipelines.train(corpus, output=str(small), vocab_size=500, eos_token="<|end|>", workers=1, quiet=True)
        large = Path(str(importlib.resources.files("mistral_common") / "data/tekken_240911.json"))
        for stack in stacks:
            CHECKS[stack](folder, [small, large])


if __name__ == "__main__":
    main()
