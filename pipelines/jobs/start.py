"""The vocabulary that training starts from: the options, reconciled with other models and a stored word table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bpe.errors import InputError
from bpe.formats import edits, pre_tokenizer, readers
from bpe.formats.folder import FinishedOutput
from bpe.formats.loading import LoadedTokenizer
from bpe.model.token_config import SpecialTokenConfig, roles_by_spelling
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import AddedToken, SplitRules
from pipelines.jobs import alphabet, finishing
from pipelines.options import Options


class Origins(NamedTuple):
    """What a job builds on, beside its options."""

    base: LoadedTokenizer | None = None
    like: LoadedTokenizer | None = None
    counts: FinishedOutput | None = None
    is_familiar: bool = False  # an earlier night has built on them


def start_of(options: Options, origins: Origins) -> Vocabulary:
    base, like, counts, _ = origins
    rules = _splitting(options, origins)
    kept = base.vocabulary if base else Vocabulary.of_bytes(rules)
    start = finishing.with_tokens(kept, like.vocabulary.added_by_id if like else [])
    token_config = _token_config(origins)
    usual = {} if base else kept.alphabet.usual_roles
    token_config = replace(token_config, roles={**usual, **token_config.roles})
    roles = (getattr(options, role) or token_config.roles[role] for role in usual)
    start = finishing.with_tokens(start, [AddedToken(text) for text in roles if text not in start.added_ids])
    start = finishing.with_tokens(start, _tokens(options, origins, start))
    start = finishing.with_token_config(start, token_config, options)
    if special_ids(options, counts) == "last":
        new = [token.text for token in start.added_by_id if start.added_ids[token.text] >= len(kept)]
        return replace(start, placed_last=(*kept.placed_last, *new))
    return start if base else start.with_added_first()


def special_ids(options: Options, counts: FinishedOutput | None) -> str:
    is_inherited = counts and "special_ids" not in options.model_fields_set
    return counts.manifest.settings.special_ids if counts and is_inherited else options.special_ids


def _splitting(options: Options, origins: Origins) -> SplitRules:
    """A base and a word table fix the splitting, and it is an error to ask for another."""
    base, like, counts, _ = origins
    fixed = {f"{counts.folder} was counted with": counts.manifest.settings.rules} if counts else {}
    fixed |= {f"the base model {base.location} has": base.vocabulary.word_rules} if base else {}
    asked = SplitRules.of(options.pattern, options.normalize)
    rules = like.vocabulary.word_rules if like else next(iter(fixed.values()), asked)
    rules = alphabet.asked_of(rules, options)
    if "pattern" in options.model_fields_set and options.pattern != rules.to_json()["pattern"]:
        rules = replace(rules, steps=asked.steps)
    if "normalize" in options.model_fields_set:
        rules = replace(rules, normalize=options.normalize)
    rules = rules.with_digits(options.digits)
    for whose, theirs in fixed.items():
        cure = "leave it out, or make it the same" if len(fixed) == 1 else "all must agree"
        if bool(rules.spacing) != bool(theirs.spacing):
            raise InputError(
                f"{whose} the alphabet {'characters' if theirs.spacing else 'bytes'}, and no other will do"
            )
        if not pre_tokenizer.split_alike(rules, theirs):
            raise InputError(f"pattern is {rules.description!r}, but {whose} {theirs.description!r}; {cure}")
        if rules.normalize != theirs.normalize:
            raise InputError(f"normalize is {rules.normalize!r}, but {whose} {theirs.normalize!r}; {cure}")
    return replace(rules, added=())


def _tokens(options: Options, origins: Origins, start: Vocabulary) -> list[AddedToken]:
    """Those of the options, and those that a word table was counted with."""
    wanted = [*map(start.alphabet.fitted, finishing.wanted_tokens(options))]
    if not (counts := origins.counts):
        return wanted
    counted = {token.text: token for token in counts.manifest.settings.rules.added}
    named = {*start.added_ids, *(token.text for token in wanted)}
    only_counted = [token for text, token in counted.items() if text not in named]
    specials = counts.manifest.settings.special_tokens
    if base := origins.base:
        uncounted = [text for text in base.vocabulary.added_ids if text not in counted]
        if uncounted and base.location != counts.folder:  # else they were added to the folder by hand
            raise InputError(
                f"the base model {base.location} has the added token {uncounted[0]!r}, "
                f"and {counts.folder} was counted without it; count with --base"
            )
    elif "special_tokens" in options.model_fields_set and (
        set(options.special_tokens) - set(specials) or any(token.special for token in only_counted)
    ):
        raise InputError(
            f"special_tokens is {list(options.special_tokens)!r}, but {counts.folder} was counted with {specials!r}; "
            "leave it out, or make it the same"
        )
    wanted = [replace(counted.get(token.text, token), special=token.special) for token in wanted]
    return [*counted.values(), *wanted] if only_counted else wanted


def _token_config(origins: Origins) -> SpecialTokenConfig:
    if origins.like:
        return origins.like.vocabulary.token_config.generic()
    if origins.base:
        return origins.base.vocabulary.token_config
    if not (counts := origins.counts):
        return SpecialTokenConfig()
    if counts.manifest.tokenizer:
        return SpecialTokenConfig.from_json(counts.manifest.tokenizer.conventions).generic()
    return SpecialTokenConfig(roles_by_spelling(counts.manifest.settings.special_tokens))


def notes(start: Vocabulary, origins: Origins) -> Iterator[str]:
    yield from readers.of_rules(start.rules)
    if (base := origins.base) and base.is_ranks and origins.is_familiar:
        yield finishing.ranks_warning(base, start)


def warnings(start: Vocabulary, options: Options, origins: Origins) -> Iterator[str]:
    """What the user should look at before the work."""
    if options.chat_template:
        yield from finishing.template_warnings(start)
    if (base := origins.base) and base.is_ranks and not origins.is_familiar:
        yield finishing.ranks_warning(base, start)
    if counts := origins.counts:
        if not (origins.base or origins.like) and (changed := edits.changed_files(counts)):
            yield (
                f"{', '.join(changed)} in {counts.folder} changed after training, and its word table has the roles "
                f"and template from before; for those that it has now, add --like {counts.folder}"
            )
        counted = {token.text for token in counts.manifest.settings.rules.added}
        if uncounted := [text for text in start.added_ids if text not in counted]:
            more = f" and {len(uncounted) - 1:,} more" if len(uncounted) > 1 else ""
            yield (
                f"{counts.folder} was counted without the added token {uncounted[0]!r}{more}: "
                "wherever the corpus has that text, it was counted as ordinary words"
            )
