"""From options to listed sources, and what is recorded of them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bpe.errors import InputError
from bpe.formats.manifest import Inputs
from bpe.formats.ours import parquet_bytes, string_column
from bpe.storage import Location
from bpe.words.texts import to_arrow
from pipelines.corpus.listing import HeldOut, Selection, list_source
from pipelines.corpus.preview import reads_columns, reads_fields
from pipelines.corpus.source import DEFAULT_SOURCE, Listing, ReadSettings, owner_of
from pipelines.options import Options, SourceOptions
from pipelines.work import keys

_LISTED_IN_MANIFEST = 100


def locate(url: str, options: Options) -> Location:
    return Location.of(url, options.storage_options)


def declared_sources(options: Options) -> tuple[SourceOptions, ...]:
    if options.inputs and options.sources:
        raise InputError("give inputs or [[sources]], not both")
    names = Counter(source.name for source in options.sources)
    if twice := {name for name, count in names.items() if count > 1}:
        raise InputError(f"two sources are named {min(twice)!r}")
    grouped = [source.name for source in options.sources if source.group_by or options.group_by]
    for name in names if grouped else ():
        if (owner := owner_of(name, set(grouped) - {name})) != name:
            raise InputError(f"the source {name!r} could be taken for a group of {owner!r}; rename one")
    return (SourceOptions(name=DEFAULT_SOURCE, paths=options.inputs),) if options.inputs else options.sources


def read_settings(source: SourceOptions, options: Options) -> ReadSettings:
    settings = ReadSettings(*(getattr(source, name, None) or getattr(options, name) for name in ReadSettings._fields))
    if source.text_field and not source.text_column:
        settings = settings._replace(text_column=None)
    return settings._replace(sample=None) if settings.sample == 1 else settings


def _list(
    sources: Sequence[tuple[SourceOptions, Sequence[str]]], options: Options, may_be_empty: bool = False
) -> list[Listing]:
    """List each source at the URLs that come with it."""
    output, work = (locate(url, options) if url else None for url in (options.output, options.work_dir))
    located = [(source, [locate(url, options) for url in urls]) for source, urls in sources]

    def listed(item: tuple[SourceOptions, list[Location]]) -> Listing:
        source, paths = item
        include = options.include if source.include is None else source.include
        exclude = options.exclude if source.exclude is None else source.exclude
        selection = Selection(include, exclude, output, work)
        return list_source(source.name, paths, read_settings(source, options), selection, may_be_empty=may_be_empty)

    remote = next((path for _, paths in located for path in paths if not path.is_local), None)
    return remote.each(listed, located) if remote else list(map(listed, located))


def list_heldout(sources: Sequence[SourceOptions], options: Options) -> list[Listing]:
    return list_judged(sources, options, lambda source: source.heldout)


def list_judged(
    sources: Sequence[SourceOptions], options: Options, urls: Callable[[SourceOptions], Sequence[str]]
) -> list[Listing]:
    """Some other text of each source that has such. It is never sampled."""
    return _list(
        [(source.model_copy(update={"sample": 1}), urls(source)) for source in sources if urls(source)], options
    )


def list_training(options: Options, *, may_be_empty: bool = False) -> list[Listing]:
    sources = declared_sources(options)
    if not sources:
        raise InputError("no input: name files, folders or globs, or a --config with [[sources]]")
    if pathless := [source.name for source in sources if not source.paths]:
        raise InputError(f"the source {pathless[0]!r} has no paths")
    heldout = HeldOut(list_judged(sources, options, lambda source: (*source.heldout, *source.heldout_parallel)))
    listings = _list([(source, source.paths) for source in sources], options, may_be_empty)
    return [heldout.taken_from(listing) for listing in listings]


def input_rows(listings: Sequence[Listing]) -> list[keys.InputRow]:
    rows = []
    for source, files in listings:
        roots = [str(root) for root in source.roots]
        rows += [(source.name, f"{roots[f.root]}/{f.path}".rstrip("/"), f.size, f.version) for f in files]
    return rows


def listed_rows(listings: Sequence[Listing]) -> list[keys.InputRow]:
    """Like `input_rows`, whose spelling stored keys depend on, but with a URL that works for a file in an archive."""
    files = ((source, file) for source, some in listings for file in some)
    return [
        (row[0], str(source.locate(file)), *row[2:]) if "::" in source.roots[file.root].origin else row
        for row, (source, file) in zip(input_rows(listings), files, strict=True)
    ]


def record_inputs(listings: Sequence[Listing]) -> tuple[Inputs, bytes]:
    """What the manifest says of the input, and the full list as Parquet."""
    rows = listed_rows(listings)
    sources, urls, sizes, versions = zip(*rows, strict=True) if rows else ((), (), (), ())
    columns = {"source": string_column(sources), "url": string_column(urls)}
    columns |= {"size": to_arrow(np.array(sizes, np.int64)), "version": string_column(versions)}
    summary = Inputs(
        files=len(rows),
        bytes=sum(max(size, 0) for size in sizes),
        sha256=keys.inputs_key(input_rows(listings)),
        first_files=[dict(zip(columns, row, strict=True)) for row in rows[:_LISTED_IN_MANIFEST]],
    )
    return summary, parquet_bytes(columns)


def needless_options(listings: Sequence[Listing], options: Options) -> Iterator[str]:
    """A job's option must have an effect on some source, and a source's on that one."""
    for name, has_effect in (("text_field", reads_fields), ("text_column", reads_columns)):
        own = {source.name for source in options.sources if getattr(source, name)}
        asked = {f" in {one.source.name}": [one] for one in listings if one.source.name in own}
        if name in options.model_fields_set:
            asked[""] = [one for one in listings if one.source.name not in own and not options.counts]
        for where, some in asked.items():
            if not any(has_effect(one) for one in some):
                what = "field of records" if name == "text_field" else "column of a table"
                flag = "--" + name.replace("_", "-")
                yield f"{flag} has no effect{where}: no file is read by a {what}; do some need a --format?"
