"""Measure models on counted text. Workers encode each distinct word once, and keep only the sums."""

import io
from collections.abc import Iterable, Iterator

import numpy as np

from bpe.formats.manifest import Record
from bpe.judging.usage import Meter, Usage
from bpe.words.table import WordTable
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Tally
from pipelines.work.pickling import Packed


class Usages(Record):
    by_source: dict[str, list[tuple[list[int], int, int, int]]]  # for each meter, the fields of its `Usage`
    warnings: list[str]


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
        file = io.BytesIO()
        for usage in usages.values():
            np.save(file, np.append(usage.uses, usage.sums))
        return file.getbuffer()

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Usages]:
        (tally,) = messages
        usages = {
            name: [meter.beside_words(seen.special_token_counts, seen.text_bytes) for meter in self._meters.value]
            for name, seen in tally.statistics.items()
        }
        for part in tally.parts:
            file = io.BytesIO(part.file(run.work).read())
            for source in dict.fromkeys(source for source, _ in part.groups):
                for model, row in enumerate(np.load(file) for _ in self._meters.value):
                    usages[source][model] += Usage(row[:-3], *row[-3:].tolist())
        yield Usages(
            by_source={name: [(u.uses.tolist(), *u.sums) for u in row] for name, row in usages.items()},
            warnings=[
                f"{name}: skipped {seen.bad_records:,} bad records and {seen.skipped_files:,} binary files"
                for name, seen in tally.statistics.items()
                if seen.bad_records or seen.skipped_files
            ],
        )
