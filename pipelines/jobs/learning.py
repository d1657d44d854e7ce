"""The options that go beyond plain BPE: superwords, parity and limits on tokens. They are checked before the work."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bpe.errors import InputError
from bpe.formats.manifest import Settings
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.phrases import phrase_steps
from bpe.splitting.pre_tokenizers import PreTokenizer
from bpe.training.limits import bans_long_characters
from bpe.training.parity import Parity
from pipelines.jobs import corpus
from pipelines.options import Options, SourceOptions
from pipelines.steps.balance import Balance, ByParity
from pipelines.work import keys

_PHRASE_SAMPLE = 200 * 10**6  # bytes of text
_OF_PARITY = ("global_merges", "parity_window", "parity_alpha")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def first_changed(options: Options, *names: str) -> str | None:
    """Of these options, the first that is not at its default."""
    return next((name for name in names if getattr(options, name) != Options.model_fields[name].default), None)


def changed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their defaults. Only they are stored, so that plain jobs keep their keys."""
    return {name: value for name, value in settings.items() if value != Settings.model_fields[name].default}


def steps_of_phrases(start: Vocabulary) -> tuple[PreTokenizer, ...]:
    return start.rules.steps if start.superwords else phrase_steps(start.rules)


def superword_settings(options: Options, start: Vocabulary) -> dict[str, Any]:
    """A model that has superwords splits text into phrases, so all that is added to it are superwords."""
    new = options.vocab_size - len(start)
    superwords = new if start.superwords else options.superwords
    if not superwords:
        if first_changed(options, "max_token_words") and not start.superwords:
            raise InputError("--max-token-words needs --superwords")
        return {}
    if options.counts:
        raise InputError("superwords are learned from the text, which --counts does not have; give the inputs")
    if superwords > new:
        raise InputError(f"--superwords is {superwords:,}, but only {new:,} tokens are to be learned")
    steps_of_phrases(start)
    return {
        "superwords": superwords,
        "phrase_sample": None if options.exact else options.max_table_size or _PHRASE_SAMPLE,
    }


def balance_of(options: Options, settings: Settings) -> tuple[Balance, Settings]:
    """Also gives the settings with what decides the balance."""
    if options.balance != "parity":
        if needless := first_changed(options, *_OF_PARITY):
            raise InputError(f"{flag(needless)} needs --balance parity")
        return Balance(), settings
    _check_parity(options, options.sources)
    ratios = tuple(source.ratio for source in options.sources if source.ratio)
    parallel = corpus.list_judged(options.sources, options, lambda source: source.parallel)
    steering: list[dict[str, Any]] = [{"ratio": ratio} for ratio in ratios]
    steering += [{"parallel_sha256": keys.inputs_key(corpus.input_rows([listing]))} for listing in parallel]
    sources = [source.but(**more) for source, more in zip(settings.sources, steering, strict=True)]
    asked = changed({name: getattr(options, name) for name in ("balance", *_OF_PARITY)})
    how = Parity((), options.global_merges, options.parity_window, options.parity_alpha)
    return ByParity([source.name for source in sources], how, parallel, ratios), settings.but(sources=sources, **asked)


def _check_parity(options: Options, sources: Sequence[SourceOptions]) -> None:
    if not sources:
        raise InputError("--balance parity needs a --config with [[sources]], each with parallel text or a ratio")
    if first_changed(options, "tie_break"):
        raise InputError("--tie-break does not combine with --balance parity, which has its own rule for ties")
    if first_changed(options, "parity_alpha") and not options.parity_window:
        raise InputError("--parity-alpha needs --parity-window")
    if neither := [source.name for source in sources if not (source.parallel or source.ratio)]:
        raise InputError(f"--balance parity needs parallel text or a ratio for each source; {neither[0]!r} has neither")
    for source in sources:
        if isinstance(source.ratio, dict) and not (source.group_by or options.group_by or options.counts):
            raise InputError(f"the source {source.name!r} has a ratio for each group, and no group_by")
    if any(source.parallel for source in sources) and any(source.ratio for source in sources):
        raise InputError(
            "--balance parity goes by parallel text or by ratio, and the sources have both; "
            "parallel text that is only for evaluate goes under heldout_parallel"
        )


def warnings(options: Options, settings: Settings) -> Iterator[str]:
    if options.balance != "parity" and any(source.ratio for source in options.sources):
        yield "a source's ratio has no effect without --balance parity"
    for ban in filter(bans_long_characters, settings.ban):
        yield (
            f"--ban {ban!r} also matches the bytes of an unfinished character, "
            "so no character of three or four bytes can become a token"
        )
