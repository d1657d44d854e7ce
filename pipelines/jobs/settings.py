"""The settings of a training job: the options, reconciled with a base model or a stored word table."""

from typing import NamedTuple

from bpe.errors import InputError
from bpe.formats.folder import Finished
from bpe.formats.loading import Model
from bpe.formats.manifest import Base, Settings, SourceSettings
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.types import Json
from bpe.words.mix import Wish, check_wishes
from pipelines.jobs.corpus import declared_sources, read_settings
from pipelines.options import Options
from pipelines.steps.chain import Steps
from pipelines.steps.learn import Learn
from pipelines.steps.messages import Draft, Trained
from pipelines.steps.mix import mix_of
from pipelines.steps.sample import SampleTable
from pipelines.work import keys
from pipelines.work.pickling import Packed

_MERGE_SETTINGS = ("min_frequency", "max_token_bytes", "tie_break")


class Recipe(NamedTuple):
    settings: Settings
    start: Vocabulary

    def learn(self, options: Options) -> Steps[Draft, Trained]:
        return SampleTable(options.exact) | Learn(Packed(self.start), options.checkpoint_seconds)


def _inherit(options: Options, settings: Json, names: tuple[str, ...], whose: str) -> Options:
    """Take over settings that cannot change; it is an error to ask for others."""
    for name in options.model_fields_set.intersection(names):
        mine, theirs = getattr(options, name), settings[name]
        if sorted(mine) != sorted(theirs) if name == "special_tokens" else mine != theirs:
            shown = list(mine) if isinstance(mine, tuple) else mine
            raise InputError(f"{name} is {shown!r}, but {whose} {theirs!r}; leave it out, or make it the same")
    taken = {name: settings[name] for name in names if name not in options.model_fields_set}
    return options.model_copy(update=taken)


def _start(options: Options, base: Model | None, counts: Finished | None) -> Vocabulary:
    if counts:
        names = ("pattern", "normalize", *("special_tokens",) * (not base))
        options = _inherit(options, counts.manifest.settings.to_json(), names, f"{counts.folder} was counted with")
    if not base:
        return Vocabulary.of_bytes(SplitRules(options.pattern, options.normalize, tuple(options.special_tokens)))
    vocabulary = base.vocabulary
    _inherit(options, vocabulary.rules.to_json(), ("pattern", "normalize"), f"the base model {base.location} has")
    more = [token for token in options.special_tokens if token not in vocabulary.special_ids]
    for token in more:
        if token.encode() in vocabulary.ordinary_ids:
            raise InputError(f"{token!r} is an ordinary token in the base model, and cannot become a special one")
    vocabulary = vocabulary.with_specials(more)
    if counts and set(counted := counts.manifest.settings.special_tokens) != set(vocabulary.special_ids):
        raise InputError(
            f"{counts.folder} was counted with the special tokens {counted}, "
            f"and the base model has {list(vocabulary.special_ids)}; count with --base"
        )
    return vocabulary


def _sources(options: Options, counts: Finished | None) -> tuple[list[SourceSettings], float | None]:
    """The sources and the temperature."""
    declared = declared_sources(options)
    if counts and not declared and options.temperature is None:  # the mix that the table was counted for
        return counts.manifest.settings.sources, counts.manifest.settings.temperature
    if not options.counts:  # a table may have more sources than these
        check_wishes({source.name: Wish(source.weight, source.share) for source in declared}, options.temperature)
    reading = {source.name: read_settings(source, options)._asdict() for source in declared}
    if counts:
        reading = {source.name: source.to_json() for source in counts.manifest.settings.sources}
    sources = [
        SourceSettings.model_validate(reading.get(source.name, {}) | {"name": source.name}) for source in declared
    ]
    wished = zip(sources, declared, strict=True)
    return [source.but(weight=wish.weight, share=wish.share) for source, wish in wished], options.temperature


def counting(options: Options, base: Model | None = None, counts: Finished | None = None) -> Recipe:
    """The recipe for a word table."""
    start = _start(options, base, counts)
    sources, temperature = _sources(options, counts)
    settings = Settings(**start.rules.to_json(), temperature=temperature, sources=sources)
    if counts:  # refuse a mix that cannot be, before the work
        mix_of(settings, {name: source.bytes for name, source in counts.manifest.statistics.sources.items()})
    return Recipe(settings, start)


def training(options: Options, base: Model | None = None, counts: Finished | None = None) -> Recipe:
    """The recipe for a model."""
    settings, start = counting(options, base, counts)
    if options.vocab_size < len(start):
        specials = f" and {len(start.special_ids)} special tokens" if start.special_ids else ""
        needs = "the base model's tokens" if base else f"the 256 bytes{specials}"
        raise InputError(f"vocab_size {options.vocab_size} is too small: {needs} alone take {len(start)}")
    merging = {
        name: getattr(base.settings if base and name not in options.model_fields_set else options, name)
        for name in _MERGE_SETTINGS
    }
    described = base and Base(
        url=str(base.location), vocab_size=len(base.vocabulary), sha256=keys.model_key(base.vocabulary)
    )
    sizes = {"vocab_size": options.vocab_size, "max_table_size": options.max_table_size}
    return Recipe(settings.but(**sizes, **merging, base=described), start)
