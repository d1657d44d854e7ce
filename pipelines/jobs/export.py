"""`export`: only the files to ship."""

from typing import Any

from bpe.errors import InputError
from bpe.formats import huggingface, ours, readers, sentencepiece, tiktoken, transformers
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.manifest import LATEST, MANIFEST
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.interrupts import interrupts
from pipelines.jobs import finishing
from pipelines.jobs.models import Models, refusing
from pipelines.output.folder import check_writable
from pipelines.runners.display import Display

_NAMES = (huggingface.NAME, transformers.CONFIG, tiktoken.NAME, *transformers.OVERRIDING)
_STALE = (tiktoken.NAME, "vocab.json", "merges.txt", sentencepiece.NAME)


def export(model: Url, *, config: Url | None = None, **options: Any) -> Json:
    """Write a model's files for other programs to `output`, with none that tells of the corpus.

    The options for roles, added tokens and the chat template change what is written. No id moves.
    """
    loaded = load_options("export", config, options)
    models = Models(loaded, Display(loaded.quiet))
    if not loaded.output:
        raise InputError("no output: give --output URL")
    folder = Location.of(loaded.output, loaded.storage_options)
    (source,) = models.open_all([str(model)], options)
    vocabulary = finishing.with_tokens(source.vocabulary, finishing.wanted_tokens(loaded))
    vocabulary = finishing.with_token_config(vocabulary, vocabulary.token_config, loaded)
    with refusing():
        there = _check(folder, loaded.overwrite, vocabulary)
    # An earlier tokenizer's files would win over ours in transformers, so they are replaced too.
    files = {name: data for name, data in transformers.overriding_files(vocabulary).items() if name in there}
    files |= ours.shipped_files(vocabulary, *huggingface.ids_and_pairs(vocabulary))
    models.warn(*_warnings(source, vocabulary, folder, files, there))
    models.note(*readers.of_rules(vocabulary.rules), *readers.of_files(vocabulary, files))
    with interrupts.guarded():
        interrupts.hold()
        _write(folder, files, there)
    return {
        "output": str(folder),
        "model": str(source.location),
        "files": sorted(files),
        "vocab_size": len(vocabulary),
        "roles": dict(vocabulary.token_config.roles),
        "tiktoken": tiktoken.settings(vocabulary) if tiktoken.NAME in files else None,
        "llama_cpp_pre": readers.llama_cpp_name(vocabulary),
        **models.remarks,
    }


def _check(folder: Location, overwrite: bool, vocabulary: Vocabulary) -> set[str]:
    """The names in the folder."""
    if folder.entry():
        raise InputError(f"the output {folder} is a file; it must be a folder")
    check_writable(folder)
    there = set(folder.children())
    if there & {MANIFEST, LATEST}:
        raise InputError(f"{folder} holds a trained model or its versions; export to another folder")
    names = {*_NAMES, *ours.in_the_way(vocabulary) & {sentencepiece.NAME}}
    if not overwrite and (in_the_way := there & names):
        raise InputError(f"{folder} already has a {min(in_the_way)}; use --overwrite to replace it")
    return there


def _write(folder: Location, files: dict[str, bytes], there: set[str]) -> None:
    """If one file cannot be written, those before it are put back as they were."""
    old = {name: (folder / name).read() for name in there & files.keys()}
    written = []
    try:
        for name, data in files.items():
            (folder / name).write(data)
            written.append(name)
    except Exception:
        for name in written:
            if name in old:
                (folder / name).write(old[name])
            else:
                (folder / name).remove()
        raise


def _warnings(
    source: LoadedTokenizer, new: Vocabulary, folder: Location, files: dict[str, bytes], there: set[str]
) -> list[str]:
    warnings = [
        *readers.of_folder(new, folder, files),
        *readers.of_shipping(new),
        *finishing.template_warnings(new),
    ]
    old = source.vocabulary
    if len(new) > len(old) and source.is_ranks:
        warnings.append(finishing.ranks_warning(source, new))
    elif len(new) > len(old):
        warnings.append(f"the vocabulary grew from {len(old):,} to {len(new):,} tokens; its embeddings must grow too")
    if stale := sorted(there.intersection(_STALE) - files.keys()):
        warnings.append(f"left in place, though no part of this export: {', '.join(stale)}")
    return warnings
