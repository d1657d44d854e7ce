"""What the page says of the models and of the run, in words."""

from collections.abc import Iterator, Sequence

from bpe.formats.loading import LoadedTokenizer
from bpe.model.alphabet import TokenKind
from bpe.model.spelling import printable
from pipelines import units

_STOPPED = {
    "vocab_size": "at the size asked for",
    "min_frequency": "when the best pair fell below the minimum frequency",
    "no_pairs": "when no pair was left to merge",
}
_TOKENS_SHOWN = 8


def _some(tokens: Sequence[str]) -> str:
    more = len(tokens) - _TOKENS_SHOWN
    return (" ".join(map(printable, tokens[:_TOKENS_SHOWN])) or "none") + (f" and {more:,} more" if more > 0 else "")


def run_facts(model: LoadedTokenizer) -> Iterator[tuple[str, str]]:
    """Labels and values. Another tool's model has only those that come before the manifest's."""
    rules = model.vocabulary.rules
    token_config = model.vocabulary.token_config
    manifest = model.manifest
    yield "Pattern", model.vocabulary.word_rules.description
    if characters := model.vocabulary.ids_of_kind(TokenKind.CHARACTER):
        yield "Alphabet", f"{units.counted(len(characters), 'character')}, and bytes for all others"
    if superwords := model.vocabulary.superword_merges:
        yield "Superwords", f"the last {units.counted(len(superwords), 'merge')}, so text is split into phrases"
    yield "Normalization", "none" if rules.normalize == "none" else rules.normalize.upper()
    yield "Special tokens", _some(rules.special_tokens)
    if added := [token.text for token in rules.added if not token.special]:
        yield "Added tokens", _some([text.replace(" ", "·") for text in sorted(added, key=str.isspace)])
    if roles := [f"{role.removesuffix('_token')} {printable(text)}" for role, text in token_config.roles.items()]:
        yield "Roles", ", ".join(roles)
    if token_config.chat_templates:
        yield "Chat template", "yes"
    if lacking := model.vocabulary.lacking_bytes:
        yield "Bytes", f"{len(lacking)} of the 256 have no token"
    if not manifest:
        return
    settings = manifest.settings
    facts = manifest.statistics
    if "min_frequency" in settings.model_fields_set:
        limit = settings.max_token_bytes
        yield "Min. frequency", f"{settings.min_frequency:,}"
        longest = f"at most {units.counted(settings.max_piece_length, 'character')}" if characters else "no limit"
        yield "Token length", f"at most {units.counted(limit, 'byte')}" if limit else longest
        yield ("Balance", "parity") if settings.balance == "parity" else ("Ties", f"broken by {settings.tie_break}")
    if settings.ban:
        yield "Banned", _some(settings.ban)
    if settings.whole_characters:
        yield "Characters", "whole, or the beginning of one"
    if settings.base:
        yield "Base model", units.counted(settings.base.vocab_size, "token")
    if facts.table_words:
        sampling = manifest.sampling
        yield "Word table", f"{units.counted(facts.table_words, 'word')}, {units.size(facts.table_bytes)}"
        yield "Sampling", f"from {units.size(sampling.full_table_bytes)} of words" if sampling else "none"
    if manifest.cut_from:
        yield "Cut from", units.short_name(manifest.cut_from)
    elif manifest.pruned_from:
        yield "Pruned from", units.short_name(manifest.pruned_from)
    elif manifest.stop_reason:
        yield "Stopped", _STOPPED[manifest.stop_reason]
    if facts.last_merge_count:
        yield "Last merge", f"a pair seen {units.counted(facts.last_merge_count, 'time')}"
    yield "Made", manifest.created[:16].replace("T", " ") + " UTC"
    yield "With", f"beam-bpe {manifest.beam_bpe_version}, Unicode {manifest.unicode_version}"
