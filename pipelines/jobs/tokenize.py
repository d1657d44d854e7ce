"""`tokenize`: a corpus as ids, to train a model on."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bpe.errors import InputError
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.manifest import FORMAT_VERSION, TOKEN_IDS
from bpe.model.text_encoder import BosAndEos, rules_allowing
from bpe.model.vocabulary import Vocabulary
from bpe.types import Json, Url
from bpe.version import __version__
from pipelines.config import load_options
from pipelines.corpus.preview import describe_plan
from pipelines.corpus.source import Listing
from pipelines.jobs import corpus
from pipelines.jobs.invocation import Invocation, invoked, work_folder, work_root
from pipelines.jobs.models import refusing
from pipelines.options import Options
from pipelines.output.id_files import WRITERS
from pipelines.output.id_folder import IdFolder, IdManifest
from pipelines.runners.runner import Job
from pipelines.steps.encode import EncodeShards, SharedEncoder
from pipelines.steps.publish_ids import IdSummary, publish_ids
from pipelines.work import keys


def tokenize(inputs: Url | Sequence[Url] | None = None, *, config: Url | None = None, **options: Any) -> Json:
    """Encode a corpus with `model`, and write its ids to `output`, as `to` says.

    >>> tokenize("corpus/", model="gpt2/tokenizer.json", output="ids/", to="npy")["dtype"]
    'uint16'

    docs/tokenizing.md has the formats. The other options and the errors are those of `train`.
    """
    with invoked(load_options("tokenize", config, {"inputs": inputs, **options})) as invocation:
        return _run(invocation, options)


def _run(invocation: Invocation, given: dict[str, Any]) -> Json:
    options = invocation.options
    output = IdFolder(invocation.output(), invocation.options.overwrite)
    invocation.check_runner(output.location, work_root(options, output.location))
    if not options.model:
        raise InputError("no model: give --model MODEL")
    (model,) = invocation.models.open_all([options.model], given)
    bos_and_eos = _frame(model.vocabulary, invocation, [name for name, value in given.items() if value])
    with refusing():
        listings = _listings(invocation)
        if any(root.identity == output.location.identity for source, _ in listings for root in source.roots):
            raise InputError(f"the output {output.location} is the corpus's own folder; choose another")
        manifest, key = _manifest(model, bos_and_eos, listings, options)
        work = work_folder(options, output.location, manifest.job)
        if not options.dry_run:
            if (done := output.manifest()) and done.job == work.job and replace(work, run=done.run).was_killed():
                output.tidy()
                replace(work, run=done.run).tidy()
                return invocation.conclude(IdSummary.of(output, done).to_json())
            output.check()

    rules = rules_allowing(model.vocabulary.rules, options.allow_special)
    plan = invocation.plan_in_order(listings, rules)
    if options.dry_run:
        return {"output": str(output.location)} | describe_plan(listings, plan.shards, rules, sample=True)
    encoder = SharedEncoder(model.vocabulary, options.allow_special)
    steps = EncodeShards(plan.sources, encoder, bos_and_eos, options.to, output, key, plan.fair_share) | publish_ids(
        output, manifest, len(plan.shards), plan.max_bad_share, on_workers=not invocation.runner.is_local
    )
    return {"output": str(output.location)} | invocation.run(Job("tokenize", steps, plan.shards, work))


def _listings(invocation: Invocation) -> list[Listing]:
    """A config for training serves too. Its mix and its groups would change the order, and are left out."""
    options = invocation.options
    if any(source.group_by or source.weight or source.share for source in options.sources):
        invocation.models.note(
            "tokenize writes each document once, in order: weight, share and group_by have no effect"
        )
    sources = tuple(source.model_copy(update={"group_by": None}) for source in options.sources)
    return corpus.list_training(options.model_copy(update={"sources": sources}))


def _frame(vocabulary: Vocabulary, invocation: Invocation, given: Collection[str]) -> BosAndEos:
    """A config's `bos_token` may only be a role for training, so it takes one that is `given` to ask for a BOS."""
    options = invocation.options
    token_config = vocabulary.token_config

    def ids(end: str, usual: Sequence[str], is_usual: bool) -> tuple[int, ...]:
        asked = f"add_{end}" in options.model_fields_set
        token = getattr(options, f"{end}_token")
        if not (getattr(options, f"add_{end}") if asked else is_usual or f"{end}_token" in given):
            return ()
        if not (tokens := [token] if token else usual) and asked:
            raise InputError(f"--add-{end} needs a token, and the model has no such role: give --{end}-token")
        if not tokens:
            invocation.models.warn("the model has no end token, so none follows a document; name one with --eos-token")
        return tuple(_id(vocabulary, token) for token in tokens)

    bos, eos = ([token_config.roles[role]] if role in token_config.roles else [] for role in ("bos_token", "eos_token"))
    before = ids("bos", token_config.before or bos, bool(token_config.before))
    after = ids("eos", eos or token_config.after, True)
    return BosAndEos(before, after, WRITERS[options.to].dtype_for(len(vocabulary)))


def _id(vocabulary: Vocabulary, token: str) -> int:
    if (found := vocabulary.find(token)) is None:
        raise InputError(f"the model has no token {token!r}; bpe export can add one")
    return found


def _manifest(
    model: LoadedTokenizer, bos_and_eos: BosAndEos, listings: Sequence[Listing], options: Options
) -> tuple[IdManifest, str]:
    """As far as it is known before the work; and the key of all that decides a document's ids."""
    inputs = corpus.record_inputs(listings)[0]
    rules = model.vocabulary.rules
    tokenizer = {"url": str(model.location), "sha256": model.checksum(), "vocab_size": len(model.vocabulary)}
    tokenizer |= {"pattern": rules.description, "normalize": rules.normalize}
    reading = {source.name: source.settings._asdict() for source, _ in listings}
    added = sorted(model.vocabulary.added_ids.items())
    key = keys.digest_of(
        tokenizer["sha256"], added, bos_and_eos.before, bos_and_eos.after, options.to, options.allow_special
    )
    manifest = IdManifest(
        format_version=FORMAT_VERSION,
        kind=TOKEN_IDS,
        beam_bpe_version=__version__,
        job=keys.digest_of(key, rules.to_json(), reading, inputs.sha256),
        to=options.to,
        dtype=np.dtype(bos_and_eos.dtype).name,
        tokenizer=tokenizer,
        before=list(bos_and_eos.before),
        after=list(bos_and_eos.after),
        allow_special=options.allow_special,
        reading=reading,
        inputs=inputs.to_json(),
    )
    return manifest, key
