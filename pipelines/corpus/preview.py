"""What a look at some of a corpus's files shows: for --dry-run, and of options that have no effect."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.types import Json
from pipelines.corpus import detect
from pipelines.corpus.opening import OpenFile, open_file
from pipelines.corpus.plan import Shard
from pipelines.corpus.reader import member_formats, read_files
from pipelines.corpus.reading import Reading
from pipelines.corpus.source import Listing

_FILES_SAMPLED = 20
_MEMBERS_SAMPLED = 1000


class _Form(NamedTuple):
    format: str
    encoding: str | None
    compression: str | None


def describe_plan(listings: Sequence[Listing], shards: Sequence[Shard], rules: SplitRules, sample: bool) -> Json:
    """For --dry-run."""
    shards_of = Counter(shard.source for shard in shards)
    splitter = Splitter(replace(rules, steps=SplitRules.of("gpt2").steps)) if sample else None
    sources = {
        listing.source.name: {
            "files": len(listing.files),
            "bytes": sum(max(file.size, 0) for file in listing.files),
            "shards": shards_of[number],
            "first_files": [str(listing.source.locate(file)) for file in listing.files[:5]],
            "formats": _formats(listing),
            "sample": _sample(listing, splitter) if splitter else None,
        }
        for number, listing in enumerate(listings)
    }
    totals = {key: sum(source[key] for source in sources.values()) for key in ("files", "bytes", "shards")}  # type: ignore[misc]
    return {"dry_run": True, **totals, "sources": sources}


def _formats(listing: Listing) -> dict[str, int]:
    return dict(Counter(" + ".join(filter(None, form)) for form in _forms(listing)))


def _forms(listing: Listing) -> Iterator[_Form]:
    """Each file's. Beyond the first few of each extension, a file is taken to be like the last opened."""
    opened: dict[str, list[_Form]] = {}
    for file in listing.files:
        name = listing.source.file_name(file)
        extension = ".".join(name.lower().split(".")[1:][-1 - detect.is_named_compressed(name) :])
        seen = opened.setdefault(extension if len(opened) < 200 or extension in opened else "", [])
        if len(seen) < _FILES_SAMPLED:
            with open_file(file, Reading.of(listing.source, file)) as found:
                seen.append(_form(found))
        yield seen[-1]


def _form(file: OpenFile) -> _Form:
    return _Form(file.kind.format, file.kind.encoding if file.kind.encoding != "utf-8" else None, file.compression)


def reads_fields(listing: Listing) -> bool:
    """Return whether `text_field` has an effect on some file of this source."""
    return _has_any(listing, detect.WITH_FIELDS, needs_header=True)


def reads_columns(listing: Listing) -> bool:
    """Return whether `text_column` has an effect on some file of this source."""
    return _has_any(listing, detect.TABLES, needs_header=False)


def _has_any(listing: Listing, formats: Sequence[str], needs_header: bool) -> bool:
    wanted = set(formats) - set(detect.TABLES if needs_header and listing.source.settings.text_column else ())
    archives = filter(listing.source.unpacks, listing.files)
    members = (form for file in archives for form in member_formats(file, Reading.of(listing.source, file)))
    found = itertools.chain((form.format for form in _forms(listing)), itertools.islice(members, _MEMBERS_SAMPLED))
    return not wanted.isdisjoint(found)


def _sample(listing: Listing, splitter: Splitter) -> str | None:
    for documents in read_files(listing.source, listing.files[:_FILES_SAMPLED], splitter):
        if document := next(filter(bytes.strip, documents), None):
            return document[:800].decode(errors="ignore")[:200]
    return None
