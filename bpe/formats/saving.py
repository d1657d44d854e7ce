"""Write a model that is in memory as one of our folders."""

from datetime import UTC, datetime

from bpe.errors import InputError
from bpe.formats import ours, transformers
from bpe.formats.folder import FinishedOutput
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, Settings, sha256
from bpe.model.vocabulary import Vocabulary
from bpe.splitting import unicode
from bpe.storage import Location
from bpe.version import __version__


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def stamped(manifest: Manifest, checksums: dict[str, str]) -> Manifest:
    """As it is written, with these files."""
    return manifest.but(
        format_version=manifest.lowest_format,
        beam_bpe_version=__version__,
        created=now(),
        unicode_version=unicode.VERSION,
        files=checksums,
    )


def save(vocabulary: Vocabulary, known: Manifest | None, folder: Location, overwrite: bool) -> None:
    """`known` is the manifest that it was loaded with. A folder is a model only once its manifest is there."""
    if folder.entry():
        raise InputError(f"{folder} is a file; a model is saved as a folder")
    there = set(folder.children())
    if LATEST in there:
        raise InputError(f"{folder} holds the versions of bpe retrain; choose another folder")
    if not overwrite and (
        in_the_way := there.intersection([MANIFEST, *ours.in_the_way(vocabulary), *transformers.OVERRIDING])
    ):
        raise InputError(f"{folder} already has a {min(in_the_way)}; give overwrite=True to replace it")
    old = FinishedOutput.at(folder)
    base = known.settings.base if known and ours.NEW_TOKENS in known.files else None
    files = ours.model_files(vocabulary, base.vocab_size if base else None)
    manifest = stamped(_manifest(vocabulary, known), {name: sha256(data) for name, data in files.items()})
    files |= {name: data for name, data in transformers.overriding_files(vocabulary).items() if name in there}
    (folder / MANIFEST).remove()
    for name, data in files.items():
        (folder / name).write(data)
    (folder / MANIFEST).write(manifest.sealed())
    folder.remove_files(old.manifest.files.keys() - files.keys() if old else ())


def _manifest(vocabulary: Vocabulary, known: Manifest | None) -> Manifest:
    rules = vocabulary.word_rules
    settings = known.settings.with_rules(rules) if known else Settings(**rules.to_json())
    manifest = Manifest(settings=settings.but(vocab_size=settings.vocab_size or len(vocabulary)))
    if known:
        kept = {"sampling", "statistics", "cut_from", "pruned_from"} & known.model_fields_set
        manifest = manifest.but(**{name: getattr(known, name) for name in kept})
    return ours.described(manifest, vocabulary, (known and known.stop_reason) or "vocab_size")
