"""`prune`: a smaller model for some text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bpe.errors import InputError
from bpe.formats import ours, readers
from bpe.storage import Location
from bpe.training.pruning import Pruner
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.interrupts import interrupts
from pipelines.jobs.cut import manifest_of_smaller, summary_of_smaller
from pipelines.jobs.evaluate import heldout_listings, measure
from pipelines.jobs.invocation import invoked
from pipelines.jobs.models import refusing
from pipelines.output.folder import OutputFolder


def prune(
    model: Url,
    *,
    vocab_size: int,
    output: Url,
    on: Url | Sequence[Url] | None = None,
    overwrite: bool = False,
    config: Url | None = None,
    **options: Any,
) -> Json:
    """Write the model with only the `vocab_size` tokens that the text `on` needs most, and a map of their ids."""
    with invoked(load_options("prune", config, {"on": on, **options})) as invocation:
        if not invocation.options.on:  # a config's held-out files are for judging, and must steer nothing
            raise InputError("no text to prune for: give --on INPUT")
        if not isinstance(vocab_size, int):
            raise InputError("vocab_size: should be a whole number")
        folder = OutputFolder(Location.of(output, invocation.options.storage_options), overwrite)
        (larger,) = invocation.models.open_all([str(model)], options)
        old = larger.vocabulary
        pruner = Pruner(larger.vocabulary)
        pruner.check(vocab_size)
        with refusing():
            folder.check(old)
        with folder.saying_what_stands():
            usage = measure(invocation, [larger], heldout_listings(invocation))[0].total()
            kept = pruner.kept(usage.uses.tolist(), vocab_size)
            new = replace(old.without(set(range(len(old))).difference(kept)), token_config=old.token_config.generic())
            files = ours.model_files(new) | {ours.ID_MAP: ours.id_map(kept)}
            invocation.models.note(*readers.of_files(new, files))
            invocation.models.warn(*readers.of_folder(new, folder.location, files))
            interrupts.hold()
            manifest = folder.publish(manifest_of_smaller(new, larger).but(pruned_from=str(larger.location)), files)
    used = set(usage.ids.tolist())
    return summary_of_smaller(folder, manifest) | {
        "model": str(larger.location),
        "old_vocab_size": len(old),
        "text_bytes": usage.bytes,
        "tokens_used": len(used),
        "tokens_used_kept": len(used.intersection(kept)),
        "id_map": str(folder.location / ours.ID_MAP),
        **invocation.models.remarks,
    }
