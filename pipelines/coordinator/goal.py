"""The goal of `train` and `count`: an output folder."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from bpe.errors import InputError
from bpe.model import export
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.words.mix import Mix, Wish, mix_sources
from bpe.words.table import WordTable
from pipelines import units
from pipelines.coordinator import publish
from pipelines.coordinator.learn import Learning
from pipelines.coordinator.publish import Stored
from pipelines.coordinator.table import read_checked_part
from pipelines.corpus.reading import Statistics
from pipelines.corpus.word_tables import PartWriter
from pipelines.stages.job import Goal, Job, Json, SourceTotals, Summed
from pipelines.stages.monitor import Monitor


class Product(NamedTuple):
    """An output that is ready to publish."""

    vocabulary: Vocabulary | None
    files: dict[str, bytes | Stored]
    manifest: Json


@dataclass(frozen=True)
class OutputGoal(Goal):
    output: Location
    settings: Json  # for the manifest
    learning: Learning | None  # None for the word table alone
    wishes: dict[str, Wish] = field(default_factory=dict)
    overwrite: bool = False
    base_size: int | None = None
    inputs: Json = field(default_factory=dict)  # for the manifest
    input_list_sha256: str | None = None  # of the full list, which the launcher left in the run's folder
    known_statistics: dict[str, Statistics] = field(default_factory=dict)  # of the text behind a word table

    def encode_part(self, tables: Iterable[tuple[str, WordTable]]) -> memoryview:
        writer = PartWriter()
        for source, table in tables:
            writer.add(source, table)
        return writer.finish()

    def finish(self, job: Job, summed: Summed, monitor: Monitor) -> Json:
        if not summed.parts:
            raise InputError(why_empty(summed))
        product = self.make(job, summed, monitor)
        publish.publish(self.output, product.files, product.manifest, self.overwrite)
        return summary_of(self.output, product.manifest)

    def finished(self, job: Job) -> Json | None:
        manifest = publish.manifest_of_run(self.output, job.run)
        return manifest and summary_of(self.output, manifest)

    def tidy(self, *, succeeded: bool) -> None:
        publish.tidy(self.output, succeeded=succeeded)

    def make(self, job: Job, summed: Summed, monitor: Monitor) -> Product:
        listed = [] if job.reads_tables else [source.name for source in job.sources]  # one may have no files
        totals = dict.fromkeys(listed, SourceTotals()) | summed.totals()
        if job.reads_tables and (unknown := self.wishes.keys() - totals.keys() - self.known_statistics.keys()):
            raise InputError(f"the word table has no source {min(unknown)!r}; it has {', '.join(totals)}")
        sizes = {name: source.text_bytes for name, source in totals.items()}
        mix = mix_sources(sizes, self.wishes, self.settings.get("temperature"))
        statistics = self._statistics(summed, totals, mix)
        manifest: Json = {"run": job.run, "job": job.key, "settings": self.settings, "inputs": self.inputs}
        files: dict[str, bytes | Stored] = {}
        vocabulary = None
        if self.learning:
            vocabulary, facts = self.learning.run(job, summed, mix, monitor)
            monitor.advance("publish", 0)
            model_files = export.model_files(vocabulary, self.base_size)
            warnings = statistics["warnings"] + facts["warnings"] + export.export_warnings(vocabulary, model_files)
            statistics |= facts | model_facts(vocabulary) | {"warnings": warnings}
            manifest |= model_settings(vocabulary) | {
                "stop_reason": facts["stop_reason"],
                "sampling": facts["sampling"],
            }
            files |= model_files
        for number, part in enumerate(summed.parts):
            if not self.learning or statistics["merges_resumed"]:  # else it has been read, and checked, just now
                read_checked_part(job.work, part)
            files[f"{publish.COUNTS}/part-{number:05}.parquet"] = Stored(job.work / part.name, part.sha256)
        if self.input_list_sha256:
            files[publish.INPUTS] = Stored(job.folder / publish.INPUTS, self.input_list_sha256)
        monitor.mirror()
        monitor.advance("publish", 0)  # the last chance to stop
        return Product(vocabulary, files, manifest | {"statistics": statistics})

    def _statistics(self, summed: Summed, totals: dict[str, SourceTotals], mix: Mix) -> Json:
        counted, whole = summed.counted, Statistics()
        by_source = self.known_statistics or counted.statistics
        for statistics in by_source.values():
            whole.add(statistics)
        weighted = {name: source.text_bytes * mix.factors.get(name, 0) for name, source in totals.items()}
        raw_bytes = sum(source.text_bytes for source in totals.values())
        sources = {
            name: {
                "documents": by_source.get(name, Statistics()).documents,
                "bytes": source.text_bytes,
                "raw_share": source.text_bytes / max(raw_bytes, 1),
                "weight": mix.factors.get(name, 0) / mix.unit,
                "share": weighted[name] / max(sum(weighted.values()), 1),
            }
            for name, source in totals.items()
        }
        warnings = [f"the source {name!r} has no text" for name, source in totals.items() if not source.words]
        if whole.bad_records:
            warnings.append(f"skipped {units.counted(whole.bad_records, 'bad record')}: {whole.bad_record_examples[0]}")
        if whole.skipped_files:
            examples = ", ".join(whole.skipped_file_examples) + (", ..." if whole.skipped_files > 5 else "")
            warnings.append(f"skipped {units.counted(whole.skipped_files, 'binary file')}: {examples}")
        return asdict(whole) | {
            "text_bytes": whole.text_bytes or raw_bytes,
            "files": self.inputs.get("files", 0),
            "bytes_read": counted.bytes_read,
            "shards_counted": sum(map(bool, counted.shards.values())) - counted.reused,
            "shards_reused": counted.reused,
            "table_words": sum(source.words for source in totals.values()),
            "table_bytes": sum(source.word_bytes for source in totals.values()),
            "sources": sources,
            "warnings": warnings,
        }


def model_facts(vocabulary: Vocabulary) -> Json:
    last_count = vocabulary.merges[-1].frequency if vocabulary.merges else None
    return {"vocab_size": len(vocabulary), "merges": len(vocabulary.merges), "last_merge_count": last_count}


def model_settings(vocabulary: Vocabulary) -> Json:
    return {"tiktoken": export.tiktoken_settings(vocabulary), "foreign": vocabulary.foreign}


def summary_of(output: Location, manifest: Json) -> Json:
    return {"output": str(output), **manifest["statistics"]}


def why_empty(summed: Summed) -> str:
    skipped = [file for statistics in summed.counted.statistics.values() for file in statistics.skipped_file_examples]
    return "the corpus is empty: it has no text" + (
        f" (binary files were skipped, such as {skipped[0]})" if skipped else ""
    )
