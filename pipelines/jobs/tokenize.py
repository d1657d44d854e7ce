"""`tokenize`: encode a corpus, and publish its token ids as training data."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from bpe.errors import InputError
from bpe.formats.manifest import TOKEN_IDS, TOKEN_IDS_FORMAT
from bpe.model.text_encoder import BosAndEos, rules_allowing
from bpe.types import Json
from bpe.version import __version__
from pipelines.corpus.preview import describe_plan
from pipelines.corpus.source import Listing
from pipelines.output.id_files import WRITERS
from pipelines.output.id_folder import IdFolder, IdManifest
from pipelines.output.input_list import InputList
from pipelines.results import TokenizeResult
from pipelines.runners.runner import Job
from pipelines.runners.session import Session, start_session
from pipelines.spec.commands import TokenizeOptions
from pipelines.spec.functions import public_function
from pipelines.spec.messages import storage_errors_as_bad_input
from pipelines.spec.resolver import Resolver, running_spec
from pipelines.spec.specs import TokenizeSpec
from pipelines.steps.encode import EncodeShards, SharedEncoder
from pipelines.steps.publish_ids import IdSummary, publish_ids
from pipelines.work import keys


@public_function(TokenizeOptions)
def tokenize(options: TokenizeOptions) -> TokenizeResult:
    """Encode a corpus with the tokenizer `model`, and write the token ids to `output` in the format `to`.

    >>> tokenize("corpus/", model="gpt2/tokenizer.json", output="ids/", to="npy")["dtype"]
    'uint16'
    """
    with start_session(running_spec(options)) as session:
        spec = Resolver(options, session.remarks).tokenize()
        return cast(TokenizeResult, {"output": str(spec.output.location)} | _run(spec, session))


def _run(spec: TokenizeSpec, session: Session) -> Json:
    output = IdFolder(spec.output.location, spec.output.overwrite)
    listings = session.list_files(spec.corpus)
    if any(root.identity == output.location.identity for source, _ in listings for root in source.roots):
        raise InputError(f"the output {output.location} is the corpus's own folder; choose another")

    with storage_errors_as_bad_input():
        manifest, encoding_key = _begin_manifest(spec, listings)
        work = spec.output.work_folder(manifest.job)
        if not session.running.dry_run:
            if finished := output.finish_killed_job(work):
                return session.conclude(IdSummary.of(output, finished).to_json())
            output.check()

    rules = rules_allowing(spec.tokenizer.vocabulary.rules, spec.allow_special)
    plan = session.plan_in_order(spec.corpus, listings, rules)
    if session.running.dry_run:
        return describe_plan(listings, plan.shards, rules, sample=True)

    encoder = SharedEncoder(spec.tokenizer.vocabulary, spec.allow_special)
    bos_and_eos = BosAndEos(spec.before, spec.after, np.dtype(manifest.dtype).type)
    url = manifest.tokenizer["url"]
    encode = EncodeShards(plan.sources, encoder, bos_and_eos, spec.format, url, output, encoding_key, plan.fair_share)
    steps = encode | publish_ids(output, manifest, len(plan.shards), plan.max_bad_share)
    with output.reserved():
        return session.run(Job("tokenize", steps, plan.shards, work))


def _begin_manifest(spec: TokenizeSpec, listings: Sequence[Listing]) -> tuple[IdManifest, str]:
    """Return the manifest as far as it is known before the work, and a key of all that decides a document's ids."""
    vocabulary = spec.tokenizer.vocabulary
    checksum = spec.tokenizer.checksum()
    added = sorted(vocabulary.added_ids.items())
    encoding_key = keys.digest_of(checksum, added, spec.before, spec.after, spec.format, spec.allow_special)
    inputs = InputList.of(listings).summary
    reading = {source.name: source.settings._asdict() for source, _ in listings}
    manifest = IdManifest(
        format_version=TOKEN_IDS_FORMAT,
        kind=TOKEN_IDS,
        beam_bpe_version=__version__,
        job=keys.digest_of(encoding_key, vocabulary.rules.to_json(), reading, inputs.sha256),
        to=spec.format,
        dtype=np.dtype(WRITERS[spec.format].dtype_for(len(vocabulary))).name,
        tokenizer={
            "url": str(spec.tokenizer.location),
            "sha256": checksum,
            "vocab_size": len(vocabulary),
            "pattern": vocabulary.rules.stored_pattern,
            "normalize": vocabulary.rules.normalize,
        },
        before=list(spec.before),
        after=list(spec.after),
        allow_special=spec.allow_special,
        reading=reading,
        inputs=inputs.to_json(),
    )
    return manifest, encoding_key
