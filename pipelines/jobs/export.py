"""`export`: only the files to ship."""

from typing import Any

from bpe.errors import InputError
from bpe.formats import huggingface, ours, readers, sentencepiece, tiktoken, transformers
from bpe.formats.loading import LoadedTokenizer
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.interrupts import interrupts
from pipelines.jobs import finishing
from pipelines.jobs.models import Models, refusing
from pipelines.output.export_folder import ExportFolder
from pipelines.runners.display import Display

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
        there = ExportFolder(folder, loaded.overwrite).check(vocabulary)
    # An earlier tokenizer's files would win over ours in transformers, so they are replaced too.
    files = {name: data for name, data in transformers.overriding_files(vocabulary).items() if name in there}
    files |= ours.shipped_files(vocabulary, *huggingface.ids_and_pairs(vocabulary))
    models.warn(*_warnings(source, vocabulary, folder, files, there))
    models.note(*readers.of_rules(vocabulary.rules), *readers.of_files(vocabulary, files))
    with interrupts.guarded():
        interrupts.hold()
        ExportFolder(folder, loaded.overwrite).publish(files)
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
