"""`audit`: the tokens that should not be in a vocabulary."""

from collections.abc import Sequence
from typing import Any

from bpe.formats.loading import LoadedTokenizer
from bpe.judging.audit import result
from bpe.judging.usage import AnyTokenizer, Usage
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.jobs.evaluate import heldout_listings, measure
from pipelines.jobs.invocation import invoked
from pipelines.jobs.training_files import file_uses
from pipelines.options import Options


def audit(model: Url, *, on: Url | Sequence[Url] | None = None, config: Url | None = None, **options: Any) -> Json:
    """A model's suspect tokens by kind, with the options that would keep them out. docs/auditing.md has the kinds."""
    with invoked(load_options("audit", config, {"on": on, **options})) as invocation:
        (loaded,) = invocation.models.open_any([str(model)], options)
        listings = heldout_listings(invocation)
        heldout = None
        if listings and isinstance(loaded, LoadedTokenizer):
            heldout = measure(invocation, [loaded], listings)[0].total()
        found = audit_of(loaded, heldout, invocation.options)
    size = len(loaded.vocabulary if isinstance(loaded, LoadedTokenizer) else loaded)
    return {"model": str(loaded.location), "vocab_size": size, **found, **invocation.models.remarks}


def audit_of(model: AnyTokenizer, heldout: Usage | None, options: Options) -> Json:
    files, unread = file_uses(model, options) if isinstance(model, LoadedTokenizer) else (None, "")
    return result.audit(model, result.Evidence(heldout, files, {"one_file": unread} if unread else {}), top=options.top)
