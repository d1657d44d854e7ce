"""The settings of a training job."""

from dataclasses import replace
from typing import Any, NamedTuple

from bpe.errors import InputError
from bpe.formats import ours
from bpe.formats.folder import FinishedOutput
from bpe.formats.manifest import Base, Inputs, Manifest, Settings, SourceSettings, sha256
from bpe.model.vocabulary import Vocabulary
from bpe.types import Json
from bpe.words.mix import check_weights
from pipelines.corpus.source import ReadSettings
from pipelines.jobs import alphabet, learning
from pipelines.jobs.corpus import declared_sources, read_settings
from pipelines.jobs.invocation import Plan
from pipelines.jobs.models import Models
from pipelines.jobs.start import Origins, notes, special_ids, start_of, warnings
from pipelines.options import Options, SourceOptions
from pipelines.steps.balance import Balance
from pipelines.steps.chain import Steps, again
from pipelines.steps.learn import Learn, LearnSuperwords
from pipelines.steps.messages import Draft, Trained
from pipelines.steps.mix import mix_of, weights_of
from pipelines.steps.model_files import MakeFiles
from pipelines.steps.phrases import CountPhrases, DealShards, MixPhrases, whole_shards
from pipelines.steps.sample import sample_table
from pipelines.steps.tickets import plan_lines
from pipelines.work import keys
from pipelines.work.folder import PHRASE_PLAN
from pipelines.work.pickling import Packed

_MERGE_SETTINGS = ("min_frequency", "max_token_bytes", "tie_break")
_LIMITS = ("ban", "whole_characters", "max_token_words")


class Recipe(NamedTuple):
    settings: Settings
    start: Vocabulary
    warnings: list[str]
    notes: list[str]
    balance: Balance = Balance()

    def tell(self, models: Models) -> None:
        models.warn(*self.warnings)
        models.note(*self.notes)

    def manifest(self, inputs: Inputs) -> Manifest:
        """A word table keeps the roles and the template, for the training that goes on from it."""
        manifest = Manifest(settings=self.settings, inputs=inputs)
        return (
            manifest
            if ours.has_plain_token_config(self.start)
            else manifest.but(tokenizer=ours.tokenizer_details(self.start))
        )

    def learn(self, options: Options, memory: int | None, on_workers: bool, plan: Plan | None) -> Steps[Draft, Trained]:
        """`plan` has all the corpus's shards, for superwords. The run must be given its `files`."""
        start = Packed(self.start)
        seconds = options.checkpoint_seconds
        sample = sample_table(options.exact, memory, on_workers, self.balance.keeps_sources_apart)
        steps = sample | Learn(start, self.balance, seconds)
        if self.settings.superwords:
            if not plan:
                raise InputError("superwords need a second pass over files; write the documents, and use bpe train")
            rules = replace(self.start.rules, steps=learning.steps_of_phrases(self.start))
            phrases = (
                DealShards(plan.sources, sha256(self.files(plan)[PHRASE_PLAN]))
                | CountPhrases(plan.sources, rules, plan.fair_share)
                | plan.sum_words()
                | MixPhrases()
                | sample
                | LearnSuperwords(start, self.balance, seconds, rules.steps)
            )
            steps = steps | again(phrases, "phrases")
        return steps | MakeFiles(start)

    def files(self, plan: Plan) -> dict[str, bytes]:
        """What those steps look for in the run's folder."""
        return {PHRASE_PLAN: b"".join(plan_lines(whole_shards(plan.shards)))} if self.settings.superwords else {}


def _sources(options: Options, counts: FinishedOutput | None) -> tuple[list[SourceSettings], float | None]:
    """The sources and the temperature."""
    declared = declared_sources(options)
    if options.counts:
        _check_as_counted(options, counts.manifest.settings.sources if counts else [])
    if counts and not declared and options.temperature is None:  # the mix that the table was counted for
        return counts.manifest.settings.sources, counts.manifest.settings.temperature
    reading = {source.name: _stored(read_settings(source, options)) for source in declared}
    if counts:
        reading = {source.name: source.to_json() for source in counts.manifest.settings.sources}
        declared = declared or tuple(SourceOptions(name=name) for name in counts.manifest.settings.grouped)
    sources = [
        SourceSettings.model_validate(reading.get(source.name, {}) | {"name": source.name}) for source in declared
    ]
    sources = [_wished(source, wish) for source, wish in zip(sources, declared, strict=True)]
    if not options.counts:  # a table may have more sources than these
        check_weights(weights_of(sources), options.temperature)
    return sources, options.temperature


def _check_as_counted(options: Options, counted: list[SourceSettings]) -> None:
    """A word table has no documents left to group or to sample."""
    for name in ("group_by", "sample"):
        asked = {getattr(one, name) for one in (options, *options.sources)} - {None, 1}
        if not asked <= {getattr(source, name) for source in counted}:
            raise InputError(f"--{name.replace('_', '-')} needs documents, which --counts does not have; count with it")


def _stored(reading: ReadSettings) -> Json:
    """What 1.0 did not have is left out unless it is set."""
    later = ReadSettings._fields[ReadSettings._fields.index("text_column") :]
    return {name: value for name, value in reading._asdict().items() if value or name not in later}


def _wished(source: SourceSettings, wish: SourceOptions) -> SourceSettings:
    if wish.temperature and not source.group_by:
        raise InputError(f"the source {source.name!r} has a temperature, which is for its groups; give it a group_by")
    source = source.but(weight=wish.weight, share=wish.share)
    return source.but(temperature=wish.temperature) if wish.temperature or source.temperature else source


def counting(options: Options, origins: Origins) -> Recipe:
    """The recipe for a word table."""
    start = start_of(options, origins)
    counts = origins.counts
    sources, temperature = _sources(options, counts)
    later = {
        "special_ids": special_ids(options, counts) == "last" and "last",
        "like": origins.like and str(origins.like.location),
        "conventions_sha256": keys.token_config_key(start),
    }
    later = {name: value for name, value in later.items() if value}
    settings = Settings(**start.word_rules.to_json(), temperature=temperature, sources=sources).but(**later)
    if counts:  # refuse a mix that cannot be, before the work
        mix_of(settings, {name: source.bytes for name, source in counts.manifest.statistics.sources.items()})
    return Recipe(settings, start, [*warnings(start, options, origins)], [*notes(start, origins)])


def training(options: Options, origins: Origins) -> Recipe:
    """The recipe for a model."""
    recipe = counting(options, origins)
    base = origins.base
    if options.vocab_size < len(recipe.start):
        added = len(recipe.start) - (len(base.vocabulary) if base else 256)
        kind = "special" if len(recipe.start.special_ids) == len(recipe.start.added_ids) else "added"
        needs = ("the base model's tokens" if base else "the 256 bytes") + (
            f" and {added} {kind} tokens" if added else ""
        )
        raise InputError(f"vocab_size {options.vocab_size} is too small: {needs} alone take {len(recipe.start)}")

    def inherited(name: str) -> Any:
        if name not in options.model_fields_set and base and name in base.settings.model_fields_set:
            return getattr(base.settings, name)
        value = getattr(options, name)
        if name not in options.model_fields_set or name == "tie_break":
            value = recipe.start.alphabet.usual_settings.get(name, value)
        return list(value) if isinstance(value, tuple) else value

    merging = {name: inherited(name) for name in _MERGE_SETTINGS}
    merging |= learning.changed({name: inherited(name) for name in (*_LIMITS, *alphabet.MERGE_SETTINGS)})
    merging |= learning.superword_settings(options, recipe.start)
    described = base and Base(
        url=str(base.location), vocab_size=len(base.vocabulary), sha256=keys.model_key(base.vocabulary)
    )
    sizes = {"vocab_size": options.vocab_size, "max_table_size": options.max_table_size}
    balance, settings = learning.balance_of(options, recipe.settings.but(**sizes, **merging, base=described))
    more = learning.warnings(options, settings)
    return recipe._replace(settings=settings, warnings=[*recipe.warnings, *more], balance=balance)
