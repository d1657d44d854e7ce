"""The settings of a training job: the options, reconciled with a base model or a stored word table."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

from bpe.errors import InputError
from bpe.model.stored import Model
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.training.trainer import MergeRules
from bpe.words.mix import Wish, check_wishes
from pipelines.coordinator.goal import OutputGoal
from pipelines.coordinator.learn import Learning
from pipelines.jobs.corpus import declared_sources, read_settings
from pipelines.options import Options
from pipelines.stages.job import Json
from pipelines.stages.packed import Packed

_MERGE_SETTINGS = ("min_frequency", "max_token_bytes", "tie_break")


class Counts(NamedTuple):
    """A word table of ours."""

    folder: Location
    manifest: Json


def _inherit(options: Options, settings: Json, names: tuple[str, ...], whose: str) -> Options:
    """Take over settings that cannot change; it is an error to ask for others."""
    for name in options.model_fields_set.intersection(names):
        mine, theirs = getattr(options, name), settings[name]
        if sorted(mine) != sorted(theirs) if name == "special_tokens" else mine != theirs:
            shown = list(mine) if isinstance(mine, tuple) else mine
            raise InputError(f"{name} is {shown!r}, but {whose} {theirs!r}; leave it out, or make it the same")
    taken = {name: settings[name] for name in names if name not in options.model_fields_set}
    return options.model_copy(update=taken)


def starting_vocabulary(options: Options, base: Model | None, counts: Counts | None) -> Vocabulary:
    if counts:
        names = ("pattern", "normalize", *("special_tokens",) * (not base))
        options = _inherit(options, counts.manifest["settings"], names, f"{counts.folder} was counted with")
    if not base:
        return Vocabulary.of_bytes(SplitRules(options.pattern, options.normalize, tuple(options.special_tokens)))
    vocabulary = base.vocabulary
    _inherit(options, vocabulary.rules.to_json(), ("pattern", "normalize"), f"the base model {base.location} has")
    more = [token for token in options.special_tokens if token not in vocabulary.special_ids]
    for token in more:
        if token.encode() in vocabulary.ordinary_ids:
            raise InputError(f"{token!r} is an ordinary token in the base model, and cannot become a special one")
    vocabulary = vocabulary.with_specials(more)
    if counts and set(counted := counts.manifest["settings"]["special_tokens"]) != set(vocabulary.special_ids):
        raise InputError(
            f"{counts.folder} was counted with the special tokens {counted}, "
            f"and the base model has {list(vocabulary.special_ids)}; count with --base"
        )
    return vocabulary


def _wishes(options: Options, counts: Counts | None) -> tuple[dict[str, Wish], float | None]:
    wishes = {source.name: Wish(source.weight, source.share) for source in declared_sources(options)}
    if counts and not wishes and options.temperature is None:  # the mix that the table was counted for
        stored = counts.manifest["settings"]
        return {s["name"]: Wish(s["weight"], s["share"]) for s in stored["sources"]}, stored["temperature"]
    check_wishes(wishes, options.temperature)
    return wishes, options.temperature


def output_goal(
    options: Options,
    output: Location,
    *,
    merging: bool,
    base: Model | None = None,
    counts: Counts | None = None,
) -> tuple[OutputGoal, SplitRules]:
    start = starting_vocabulary(options, base, counts)
    wishes, temperature = _wishes(options, counts)
    reading = {source.name: read_settings(source, options)._asdict() for source in declared_sources(options)}
    if counts:
        reading = {source["name"]: source for source in counts.manifest["settings"]["sources"]}
    sources = [{"name": name, **reading.get(name, {}), **wish._asdict()} for name, wish in wishes.items()]
    settings: Json = start.rules.to_json() | {"temperature": temperature, "sources": sources}
    goal = OutputGoal(output, settings, None, wishes, options.overwrite)
    if not merging:
        return goal, start.rules

    if options.vocab_size < len(start):
        specials = len(start.special_ids)
        needs = (
            "the base model's tokens" if base else "the 256 bytes" + f" and {specials} special tokens" * (specials > 0)
        )
        raise InputError(f"vocab_size {options.vocab_size} is too small: {needs} alone take {len(start)}")
    inherited: dict[str, Any] = base.manifest.get("settings", {}) if base else {}
    chosen = {
        name: getattr(options, name) if name in options.model_fields_set or name not in inherited else inherited[name]
        for name in _MERGE_SETTINGS
    }
    settings |= {"vocab_size": options.vocab_size, **chosen, "max_table_size": options.max_table_size}
    settings["base"] = base and _describe_base(base)
    rules = MergeRules(options.vocab_size, **chosen)
    learning = Learning(Packed(start), rules, options.max_table_size, options.exact, options.checkpoint_seconds)
    return replace(goal, learning=learning, base_size=base and len(base.vocabulary)), start.rules


def _describe_base(base: Model) -> Json:
    vocabulary = base.vocabulary
    digest = hashlib.sha256(ascii((vocabulary.tokens, [merge[:3] for merge in vocabulary.merges])).encode())
    return {"url": str(base.location), "vocab_size": len(vocabulary), "sha256": digest.hexdigest()}
