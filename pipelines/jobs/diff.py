"""`diff`: what changed between two tokenizers."""

from typing import cast

from bpe.judging.diff import diff_tokenizers
from pipelines.jobs.evaluate import measure
from pipelines.results import DiffResult
from pipelines.runners.session import start_session
from pipelines.spec.commands import DiffOptions
from pipelines.spec.functions import public_function
from pipelines.spec.resolver import Resolver, running_spec


@public_function(DiffOptions)
def diff(options: DiffOptions) -> DiffResult:
    """List the tokens and settings that differ between two tokenizers.

    >>> diff("gpt2/tokenizer.json", "gpt2/tokenizer.json")["overlap"]
    1.0

    With held-out text, the overlap is also weighted by how often that text uses each token.
    """
    with start_session(running_spec(options)) as session:
        spec = Resolver(options, session.remarks).diff()
        uses = None
        if spec.heldout:
            old, new = measure([spec.old, spec.new], spec.heldout, session)
            uses = old.total().uses, new.total().uses
    names = {"old": str(spec.old.location), "new": str(spec.new.location)}
    return cast(DiffResult, names | diff_tokenizers(spec.old, spec.new, uses))
