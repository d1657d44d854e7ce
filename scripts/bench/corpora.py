"""The benchmark's inputs. Each is made once, from the real corpus unless it is called generated."""

import csv
import io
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


def _stored_as(form: str, texts: list[str]) -> bytes:
    records = [{"id": number, "text": text} for number, text in enumerate(texts)]
    if form == "txt":
        return "".join(texts).encode()
    if form == "json":
        return orjson.dumps(records)
    if form == "jsonl":
        return b"".join(orjson.dumps(record) + b"\n" for record in records)
    if form == "arrow":
        sink, table = pa.BufferOutputStream(), pa.Table.from_pylist(records)
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table, 1000)
        return sink.getvalue()
    file = io.StringIO()
    csv.writer(file, delimiter="," if form == "csv" else "\t").writerows([("id", "text"), *enumerate(texts)])
    return file.getvalue().encode()


class Corpora:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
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
        return self.made(size, lambda folder: subprocess.run([*builder, folder], check=True, stdout=sys.stderr))

    def _parts(self, size: str, folder: Path, suffix: str) -> Iterator[tuple[Path, list[str]]]:
        for part in sorted(self.jsonl(size).glob("*/part-*.jsonl")):
            (folder / part.parent.name).mkdir(exist_ok=True)
            texts = [orjson.loads(line)["text"] for line in part.read_bytes().splitlines()]
            yield folder / part.parent.name / (part.stem + suffix), texts

    def text(self, size: str) -> Path:
        def make(folder: Path) -> None:
            for file, texts in self._parts(size, folder, ".txt"):
                file.write_bytes("".join(texts).encode())

        return self.made(f"{size}-text", make)

    def sentences(self) -> Path:
        """The full corpus, less what sentencepiece reads otherwise: a line with ▅, and a carriage return at the end."""

        def make(folder: Path) -> None:
            for file, texts in self._parts("full", folder, ".txt"):
                lines = "".join(texts).split("\n")
                file.write_bytes("\n".join(line.rstrip("\r") for line in lines if "▅" not in line).encode())

        return self.made("sentences", make)

    def parquet(self, size: str = "full", compression: str = "snappy") -> Path:
        def make(folder: Path) -> None:
            for file, texts in self._parts(size, folder, ".parquet"):
                pq.write_table(pa.table({"text": texts}), file, row_group_size=1000, compression=compression)

        return self.made(f"{size}-parquet-{compression}", make)

    def records(self, size: str, form: str, compression: str = "") -> Path:
        """The corpus without its held-out text, as `txt`, `jsonl`, `json`, `csv`, `tsv` or `arrow`."""

        def make(folder: Path) -> None:
            suffix = f".{form}.{compression}".rstrip(".")
            for file, texts in self._parts(size, folder, suffix):
                with pa.output_stream(file) as stream:  # compresses by the name
                    stream.write(_stored_as(form, texts))

        return self.made(f"{size}-{form}-{compression}".rstrip("-"), make)

    def one_file(self, compression: str) -> Path:
        """The full corpus as one compressed file of JSON Lines."""

        def make(folder: Path) -> None:
            with pa.output_stream(folder / f"part-000.jsonl.{compression}") as stream:
                for part in sorted(self.jsonl("full").glob("*/part-*.jsonl")):
                    stream.write(part.read_bytes())

        return self.made(f"one-{compression}", make)

    def twenty_megabytes(self) -> Path:
        """Of English."""

        def make(folder: Path) -> None:
            text = (self.text("full") / "english/part-000.txt").read_bytes()[:20_000_000]
            (folder / "part-000.txt").write_bytes(text[: text.rindex(b"\n") + 1])

        return self.made("twenty-megabytes", make)

    def slices(self, files: int, size: int) -> Path:
        """So many files of real text, a hundred to a folder."""

        def make(folder: Path) -> None:
            text = b"".join(file.read_bytes() for file in sorted(self.text("full").glob("english/*.txt")))
            for number in range(files):
                file = folder / f"{number // 100:03}/part-{number:05}.txt"
                file.parent.mkdir(exist_ok=True)
                file.write_text(text[number * size : (number + 1) * size].decode(errors="ignore"))

        return self.made(f"slices-{files}-{size}", make)

    def sources(self, count: int) -> Path:
        """A config of so many sources, each with a file of 3 kB and another that is held out."""
        files = sorted(self.slices(2 * count, 3000).glob("*/*.txt"))
        pairs = enumerate(zip(files[::2], files[1::2], strict=True))
        tables = (f"[[sources]]\nname = 's{n}'\npaths = ['{a}']\nheldout = ['{b}']\n" for n, (a, b) in pairs)
        config = self.folder / f"sources-{count}.toml"
        config.write_text("".join(tables))
        return config

    def linked_folders(self) -> Path:
        """Generated: nine folders, each with a file and a link to every other."""

        def make(folder: Path) -> None:
            for number in range(9):
                (folder / str(number)).mkdir()
                (folder / f"{number}/a.txt").write_text(f"This is folder {number}.\n")
                for other in {*range(9)} - {number}:
                    (folder / f"{number}/to-{other}").symlink_to(f"../{other}")

        return self.made("linked-folders", make)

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

        return self.made("russian", make)

    def _link_copies(self, folder: Path, copies: int) -> None:
        for copy in range(copies):
            shutil.copytree(self.text("full"), folder / str(copy), copy_function=os.link)

    def tenfold(self) -> Path:
        return self.made("tenfold", lambda folder: self._link_copies(folder, 10))

    def tenfold_jsonl(self) -> Path:
        """Ten copies of the full corpus as JSON Lines, in a folder for each source."""

        def make(folder: Path) -> None:
            for source in SOURCES:
                for copy in range(10):
                    shutil.copytree(self.jsonl("full") / source, folder / source / str(copy), copy_function=os.link)

        return self.made("tenfold-jsonl", make)

    def long_tail(self) -> Path:
        """Ten copies of the corpus, and 55 million generated words of 8 to 12 random letters."""

        def make(folder: Path) -> None:
            self._link_copies(folder, 10)
            for part in range(20):
                words = np.random.default_rng(part).integers(97, 123, (2_750_000, 9 + part % 5), np.uint8)
                words[:, 0], words[::10, 0] = ord(" "), ord("\n")
                (folder / f"tail-{part}.txt").write_bytes(words.tobytes())

        return self.made("long-tail", make)

    def dna(self, length: int) -> Path:
        """Generated: 20 MB of random bases, in lines of `length`."""

        def make(folder: Path) -> None:
            bases = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", np.uint8), (20_000_000 // length, length))
            bases[:, -1] = ord("\n")
            (folder / "dna.txt").write_bytes(bases.tobytes())

        return self.made(f"dna-{length}", make)

    def million_files(self) -> Path:
        """Generated: a thousand folders of a thousand tiny files."""

        def make(folder: Path) -> None:
            for outer in range(1000):
                (folder / str(outer)).mkdir()
                for inner in range(1000):
                    (folder / f"{outer}/{inner}.txt").write_text(f"This is file {inner} in folder {outer}.\n")

        return self.made("million-files", make)
