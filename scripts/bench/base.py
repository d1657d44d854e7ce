"""What all suites share."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.bench.corpora import SOURCES, Corpora
from scripts.bench.measure import Command, run

HERE = Path(__file__).parent
BPE = Path(sys.executable).with_name("bpe")
OURS = "beam-bpe"
SAME_WORK = ("--pattern", "gpt2", "--documents", "line")
TIMES = ["Seconds", "Range", "Peak GB"]


def install(python: Path | str, *requirements: str) -> None:
    pip = [sys.executable, "-m", "uv", "pip", "install", "-q", "--compile-bytecode"]
    subprocess.run([*pip, "--python", str(python), *requirements], check=True)


@dataclass
class Bench:
    corpora: Corpora
    out: Path
    rounds: int
    full_peers: Sequence[str]

    def _ours(self, *arguments: object, job: str = "train", name: str = OURS) -> Command:
        size = ("--vocab-size", 32_000) if job == "train" else ()
        return [BPE, job, *size, "--output", self.out / name, "--overwrite", "--json", "--quiet", *arguments]

    def _sources(self, corpus: Path, folders: str = "") -> Path:
        heldout = self.corpora.jsonl("full") / "heldout"
        tables = (
            f"[[sources]]\nname = '{s}'\npaths = ['{corpus / folders / s}']\nheldout = ['{heldout / s}.jsonl']\n"
            for s in SOURCES
        )
        (self.out / "sources.toml").write_text("".join(tables))
        return self.out / "sources.toml"

    def warm_up(self) -> None:
        """Compile the kernels, for both widths of cell and for the readers."""
        for size in (300, 70_000):
            run(self._ours(self.corpora.text("small") / "cjk", "--vocab-size", size))
        for form in ("jsonl", "csv"):
            run(self._ours(self.corpora.records("small", form), "--normalize=nfc", "--max-table-size=1MB"))
