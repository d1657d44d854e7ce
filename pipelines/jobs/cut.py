"""`cut`: a smaller model from a larger one."""

from collections.abc import Mapping
from typing import Any

from bpe.formats import ours
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.manifest import Manifest
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.interrupts import interrupts
from pipelines.jobs.models import open_one, refusing
from pipelines.output.folder import OutputFolder
from pipelines.work.folder import unique


def cut(
    model: Url,
    *,
    vocab_size: int,
    output: Url,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    pattern: str | None = None,
    normalize: str | None = None,
) -> Json:
    """Write the model as training to `vocab_size` would have made it, without its word table."""
    folder = OutputFolder(Location.of(output, storage_options), overwrite)
    larger = open_one(model, storage_options=storage_options, pattern=pattern, normalize=normalize)
    vocabulary = larger.vocabulary.cut(vocab_size)
    with refusing():
        folder.check(vocabulary)
    with interrupts.guarded(), folder.saying_what_stands():
        files = ours.model_files(vocabulary, _base_size(vocabulary, larger))
        interrupts.hold()
        manifest = folder.publish(manifest_of_smaller(vocabulary, larger).but(cut_from=str(larger.location)), files)
    return summary_of_smaller(folder, manifest)


def manifest_of_smaller(smaller: Vocabulary, larger: LoadedTokenizer) -> Manifest:
    """It keeps what is known of the larger model's training."""
    settings = larger.settings.but(vocab_size=len(smaller))
    if settings.superwords:
        settings = settings.but(superwords=min(settings.superwords, len(smaller.superword_merges)))
    manifest = Manifest(run=unique(), settings=settings)
    if old := larger.manifest:
        manifest = manifest.but(inputs=old.inputs, sampling=old.sampling, statistics=old.statistics)
        if old.statistics.superwords:
            manifest = manifest.but(statistics=old.statistics.but(superwords=len(smaller.superword_merges)))
        manifest = manifest.but(pruned_from=old.pruned_from) if old.pruned_from else manifest
    return ours.described(manifest, smaller, "vocab_size")


def summary_of_smaller(folder: OutputFolder, manifest: Manifest) -> Json:
    shown = manifest.statistics.model_dump(include={"vocab_size", "merges", "last_merge_count", "stop_reason"})
    return {"output": str(folder.location), **shown}


def _base_size(smaller: Vocabulary, larger: LoadedTokenizer) -> int | None:
    """None unless the smaller model's first ids are still those of the larger one's base."""
    if larger.manifest and larger.manifest.pruned_from:
        return None
    size = min(larger.settings.base.vocab_size, len(smaller)) if larger.settings.base else None
    return size if smaller.tokens[:size] == larger.vocabulary.tokens[:size] else None
