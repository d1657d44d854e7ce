"""The benchmark's inputs. Each is made once, from the real corpus unless it is called generated."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

SOURCES = ("english", "multilingual", "cjk", "code")


class Corpora:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        done, partial = self.folder / name, self.folder / f"{name}.partial"
        if not done.exists():
            print(f"Making {done}", file=sys.stderr)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            make(partial)
            partial.rename(done)
            os.sync()
        return done

    def jsonl(self, size: str) -> Path:
        """As scripts/make_corpus.py writes it: a folder for each source, and `heldout`."""
        builder = [sys.executable, str(Path(__file__).parent.parent / "make_corpus.py"), "--size", size]
        return self._made(size, lambda folder: subprocess.run([*builder, folder], check=True, stdout=sys.stderr))

    def _parts(self, size: str, folder: Path, suffix: str) -> Iterator[tuple[Path, list[str]]]:
        for part in sorted(self.jsonl(size).glob("*/part-*.jsonl")):
            (folder / part.parent.name).mkdir(exist_ok=True)
            texts = [orjson.loads(line)["text"] for line in part.read_bytes().splitlines()]
            yield folder / part.parent.name / (part.stem + suffix), texts

    def text(self, size: str) -> Path:
        def make(folder: Path) -> None:
            for file, texts in self._parts(size, folder, ".txt"):
                file.write_bytes("".join(texts).encode())

        return self._made(f"{size}-text", make)

    def parquet(self) -> Path:
        def make(folder: Path) -> None:
            for file, texts in self._parts("full", folder, ".parquet"):
                pq.write_table(pa.table({"text": texts}), file, row_group_size=1000)

        return self._made("full-parquet", make)

    def russian(self) -> Path:
        """The small corpus's documents that are mostly Cyrillic: train.jsonl, and heldout.txt."""

        def texts(file: Path) -> list[str]:
            documents = (orjson.loads(line)["text"] for line in file.read_bytes().splitlines())
            return [text for text in documents if 2 * len(re.findall("[а-яё]", text)) > len(text)]

        def make(folder: Path) -> None:
            small = self.jsonl("small")
            lines = (orjson.dumps({"text": text}) + b"\n" for text in texts(small / "multilingual/part-000.jsonl"))
            (folder / "train.jsonl").write_bytes(b"".join(lines))
            (folder / "heldout.txt").write_bytes("".join(texts(small / "heldout/multilingual.jsonl")).encode())

        return self._made("russian", make)

    def _link_copies(self, folder: Path, copies: int) -> None:
        for copy in range(copies):
            shutil.copytree(self.text("full"), folder / str(copy), copy_function=os.link)

    def tenfold(self) -> Path:
        return self._made("tenfold", lambda folder: self._link_copies(folder, 10))

    def long_tail(self) -> Path:
        """Ten copies of the corpus, and 55 million generated words of 8 to 12 random letters."""

        def make(folder: Path) -> None:
            self._link_copies(folder, 10)
            for part in range(20):
                words = np.random.default_rng(part).integers(97, 123, (2_750_000, 9 + part % 5), np.uint8)
                words[:, 0], words[::10, 0] = ord(" "), ord("\n")
                (folder / f"tail-{part}.txt").write_bytes(words.tobytes())

        return self._made("long-tail", make)

    def dna(self, length: int) -> Path:
        """Generated: 20 MB of random bases, in lines of `length`."""

        def make(folder: Path) -> None:
            bases = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), (20_000_000 // length, length))
            bases[:, -1] = ord("\n")
            (folder / "dna.txt").write_bytes(bases.tobytes())

        return self._made(f"dna-{length}", make)

    def million_files(self) -> Path:
        """Generated: a thousand folders of a thousand tiny files."""

        def make(folder: Path) -> None:
            for outer in range(1000):
                (folder / str(outer)).mkdir()
                for inner in range(1000):
                    (folder / f"{outer}/{inner}.txt").write_text(f"This is file {inner} in folder {outer}.\n")

        return self._made("million-files", make)
