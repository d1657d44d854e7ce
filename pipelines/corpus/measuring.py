"""Measure tokenizers on text that is small enough for one machine to read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from bpe.judging.usage import AnyTokenizer, Measured, Meter, Usage, measure_by, usages_by, usages_of
from bpe.splitting.splitter import Splitter
from pipelines.corpus.documents import read_files
from pipelines.corpus.groups import group_of
from pipelines.corpus.source import Listing


def measure_here(models: Sequence[AnyTokenizer], listings: Sequence[Listing], threads: int = 1) -> list[Measured]:
    """Measure each tokenizer on each source or group, in this process and without Beam."""

    def by_source(meters: list[Meter]) -> dict[str, list[Usage]]:
        def read(listing: Listing) -> dict[str, list[Usage]]:
            source = listing.source
            batches = read_files(listing.source, listing.files, Splitter(meters[0].rules))
            found = usages_by(meters, ((source.group_source_name(group_of(batch)), batch) for batch in batches))
            return dict(sorted(found.items())) or {source.name: usages_of(meters, [])}

        with ThreadPoolExecutor(threads) as pool:
            return {name: usages for found in pool.map(read, listings) for name, usages in found.items()}

    return measure_by(models, by_source)
