"""Measure models on counted text. Workers encode each distinct word once, and keep only the sums."""

import base64
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from bpe.formats.manifest import Record
from bpe.judging.usage import Meter, Usage
from bpe.words.table import WordTable
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Tally
from pipelines.work.pickling import Packed


class Usages(Record):
    by_source: dict[str, list[str]]  # for each meter, its `Usage`, packed
    parts: dict[str, list[str]]  # of each source: itself, or its groups
    warnings: list[str]

    def of(self, sources: Iterable[str]) -> dict[str, list[Usage]]:
        return {name: list(map(_unpacked, self.by_source[name])) for source in sources for name in self.parts[source]}


def _packed(usage: Usage) -> str:
    numbers = np.concatenate([[usage.size, *usage.sums], usage.ids, usage.counts], dtype="<i8")
    return base64.b64encode(zlib.compress(numbers.tobytes(), 1)).decode()


def _unpacked(text: str) -> Usage:
    numbers = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8")
    size, *sums = numbers[:4].tolist()
    ids, counts = numbers[4:].reshape(2, -1)
    return Usage(size, ids, counts, *sums)


class Measure(Step[Tally, Usages]):
    """The meters must all split text as it was counted. `keep` is for the summing steps."""

    def __init__(self, meters: list[Meter]) -> None:
        self._meters = Packed(meters)

    def keep(self, tables: Iterable[tuple[str, WordTable]]) -> memoryview:
        usages: dict[tuple[str, Meter], Usage] = {}
        for source, table in tables:
            for meter in self._meters.value:
                usage = meter.of_words(table)
                usages[source, meter] = usages[source, meter] + usage if (source, meter) in usages else usage
        return memoryview(" ".join(map(_packed, usages.values())).encode())

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Usages]:
        (tally,) = messages
        usages = {
            name: [meter.beside_words(seen.special_token_counts, seen.text_bytes) for meter in self._meters.value]
            for name, seen in tally.by_part().items()
        }
        for part in tally.parts:
            kept = map(_unpacked, part.file(run.work).read().decode().split())
            for source in dict.fromkeys(source for source, _ in part.groups):
                usages[source] = [usage + next(kept) for usage in usages[source]]
        yield Usages(
            by_source={name: list(map(_packed, row)) for name, row in usages.items()},
            parts={name: list(seen.by_group(name)) for name, seen in tally.statistics.items()},
            warnings=[
                f"{name}: skipped {seen.bad_records:,} bad records and {seen.skipped_files:,} binary files"
                for name, seen in tally.statistics.items()
                if seen.bad_records or seen.skipped_files
            ],
        )
