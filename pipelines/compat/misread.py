"""Files that release 1.0 read wrongly. Neither its counts of them are reused, nor its models left standing."""

from collections.abc import Sequence

from bpe.errors import InputError
from pipelines.corpus import detect
from pipelines.corpus.opening import open_file
from pipelines.corpus.reading import Reading
from pipelines.corpus.source import InputFile, Source


def any_was_misread(source: Source, files: Sequence[InputFile], had_bad_records: bool) -> bool:
    """Only each file's head is read. Some JSON records that 1.0 skipped as bad are good."""

    def was_misread(file: InputFile) -> bool:
        try:
            with open_file(file, Reading.of(source, file)) as opened:
                return opened.kind.was_text or (had_bad_records and opened.kind.format in ("json", "jsonl"))
        except InputError:  # reading it anew will say why
            return True

    return bool(files) and any(source.roots[0].each(was_misread, list(dict.fromkeys(files))))


def is_suspect(source: Source, file: InputFile) -> bool:
    """By its size and name, for when there are too many to open."""
    name = source.file_name(file)
    return file.size < detect.LARGEST_POINTER or detect.format_by_name(name) in (None, "wet", "csv")
