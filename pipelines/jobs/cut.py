"""`cut`: a smaller model from a larger one."""

from collections.abc import Mapping
from typing import Any

from bpe.formats import ours
from bpe.formats.manifest import Manifest
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.interrupts import interrupts
from pipelines.jobs.invocation import refusing
from pipelines.output.folder import OutputFolder, open_model
from pipelines.work.folder import unique


def cut(
    model: Url,
    *,
    vocab_size: int,
    output: Url,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Json:
    """Write the model as training to `vocab_size` would have made it, without its word table."""
    folder = OutputFolder(Location.of(output, storage_options), overwrite)
    with refusing():
        larger = open_model(Location.of(model, storage_options))
        vocabulary = larger.vocabulary.cut(vocab_size)
        folder.check()
    settings = larger.settings.but(vocab_size=vocab_size)
    manifest = Manifest(run=unique(), settings=settings, cut_from=str(larger.location))
    if old := larger.manifest:
        manifest = manifest.but(inputs=old.inputs, sampling=old.sampling, statistics=old.statistics)
    with interrupts.guarded(), folder.saying_what_stands():
        files = ours.model_files(vocabulary, min(settings.base.vocab_size, vocab_size) if settings.base else None)
        interrupts.hold()
        facts = folder.publish(ours.described(manifest, vocabulary, "vocab_size"), files).statistics
    shown = facts.model_dump(include={"vocab_size", "merges", "last_merge_count", "stop_reason"})
    return {"output": str(folder.location), **shown}
