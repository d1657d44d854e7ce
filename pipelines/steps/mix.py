"""Weigh the sources, and begin the output with the word table and what is known of the text."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bpe.errors import InputError
from bpe.formats.folder import COUNTS, INPUTS
from bpe.formats.manifest import JobStatistics, Manifest, Settings, SourceSettings, SourceStatistics
from bpe.words.mix import Mix, SourceWeight, mix_sources
from pipelines import units
from pipelines.corpus.reading import Statistics
from pipelines.corpus.source import group_source_name, owner_of
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Draft, SourceTotals, Tally
from pipelines.work.files import WorkFile

_BY_LINE = "a plain text file is one document, unless you give --documents line"


def weights_of(sources: Iterable[SourceSettings]) -> dict[str, SourceWeight]:
    return {one.name: SourceWeight(one.weight, one.share, one.temperature, bool(one.group_by)) for one in sources}


def mix_of(settings: Settings, sizes: Mapping[str, int]) -> Mix:
    """The mix of a table whose sources have these bytes of text."""
    wishes = weights_of(settings.sources)
    grouped = settings.grouped
    owners = {name: name if name in wishes else owner_of(name, grouped) for name in sizes}
    if unknown := wishes.keys() - owners.values():
        raise InputError(f"the word table has no source {min(unknown)!r}; it has {', '.join([*sizes][:30])}")
    wanted = {name: size for name, size in sizes.items() if size or name in wishes}
    return mix_sources(wanted, wishes, settings.temperature, owners.__getitem__)


def groups_of(source: str, manifest: Manifest) -> list[str]:
    """Those of a source in a word table, in order; the empty string alone if it has none."""
    if source not in (grouped := manifest.settings.grouped):
        return [""]
    names = (name for name in manifest.statistics.sources if owner_of(name, grouped) == source)
    prefix = group_source_name(source, " ")[:-1]
    return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix)) or [""]


@dataclass(frozen=True)
class MixSources(Step[Tally, Draft]):
    manifest: Manifest  # as far as the launcher knows it
    known: Mapping[str, int]  # the sources that it knows of, each with its documents that are counted already
    input_list: str | None = None  # the checksum of the list of files that it left in the run's folder

    def __call__(self, messages: Iterable[Tally], run: Run) -> Iterator[Draft]:
        (tally,) = messages
        manifest = self.manifest.but(run=run.work.run, job=run.work.job)
        if not (manifest.version and manifest.version.parent):  # else the checks say it
            check_not_empty(Statistics.sum(tally.statistics.values()), bool(tally.parts))
        names = (part for name in self.known for part in tally.statistics.get(name, Statistics()).by_group(name))
        totals = dict.fromkeys(names, SourceTotals()) | tally.totals()
        mix = mix_of(manifest.settings, {name: source.text_bytes for name, source in totals.items()})
        parts = {f"{COUNTS}/part-{number:05}.parquet": part.file(run.work) for number, part in enumerate(tally.parts)}
        inputs = {INPUTS: WorkFile(run.work.file(INPUTS), self.input_list)} if self.input_list else {}
        manifest = manifest.but(statistics=self._facts(tally, totals, mix))
        yield Draft(tally, mix, manifest, parts | inputs, [*parts, *inputs], {})

    def _facts(self, tally: Tally, totals: dict[str, SourceTotals], mix: Mix) -> JobStatistics:
        whole = Statistics(sum(self.known.values()))
        for statistics in tally.statistics.values():
            whole.add(statistics)
        weighted = {name: source.text_bytes * mix.factors.get(name, 0) for name, source in totals.items()}
        raw_bytes = sum(source.text_bytes for source in totals.values())
        weighted_bytes = sum(weighted.values())
        whole.text_bytes = whole.text_bytes or raw_bytes
        seen = tally.by_part()
        sources = {
            name: SourceStatistics(
                documents=self.known.get(name, 0) + seen.get(name, Statistics()).documents,
                bytes=source.text_bytes,
                raw_share=source.text_bytes / max(raw_bytes, 1),
                weight=mix.factors.get(name, 0) / mix.unit,
                share=weighted[name] / max(weighted_bytes, 1),
            )
            for name, source in totals.items()
        }
        return JobStatistics(
            **{
                name: value
                for name, value in vars(whole).items()
                if name != "groups" and (value or name != "unsampled")
            },
            files=self.manifest.inputs.files,
            bytes_read=tally.bytes_read,
            shards_counted=tally.counted,
            shards_reused=tally.reused,
            table_words=sum(source.words for source in totals.values()),
            table_bytes=sum(source.word_bytes for source in totals.values()),
            sources=sources,
            warnings=list(reading_warnings(whole, [name for name, source in totals.items() if not source.words])),
        )


def check_not_empty(whole: Statistics, has_text: bool) -> None:
    if not has_text:
        hint = f" (binary files were skipped, such as {whole.skipped_file_examples[0]})" if whole.skipped_files else ""
        if whole.unsampled:
            hint = f" (--sample kept none of {units.counted(whole.unsampled, 'document')}; {_BY_LINE})"
        raise InputError(f"the corpus is empty: it has no text{hint}")


def reading_warnings(whole: Statistics, empty: Collection[str]) -> Iterator[str]:
    yield from (f"the source {name!r} has no text" for name in empty)
    if whole.unsampled and whole.documents < 10:
        yield f"--sample kept only {whole.documents} of {whole.documents + whole.unsampled:,} documents; {_BY_LINE}"
    if whole.bad_records:
        yield f"skipped {units.counted(whole.bad_records, 'bad record')}: {whole.bad_record_examples[0]}"
    if whole.skipped_files:
        examples = ", ".join(whole.skipped_file_examples) + (", ..." if whole.skipped_files > 5 else "")
        yield f"skipped {units.counted(whole.skipped_files, 'binary file')}: {examples}"
