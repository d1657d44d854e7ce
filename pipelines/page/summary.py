"""What the page says of the models and of the run, in words."""

from collections.abc import Iterator, Sequence

from bpe.formats.folder import VERSIONS
from bpe.formats.loading import Model
from bpe.model.spelling import printable
from pipelines import units

_STOPPED = {
    "vocab_size": "at the size asked for",
    "min_frequency": "when the best pair fell below the minimum frequency",
    "no_pairs": "when no pair was left to merge",
}
_SPECIALS_SHOWN = 8


def model_names(models: Sequence[Model]) -> list[str]:
    """Short names, since a page gets passed around. Only models that would share one get their full URL."""
    urls = [str(model.location) for model in models]
    names = list(map(_short_name, urls))
    return [name if names.count(name) == 1 else url for name, url in zip(names, urls, strict=True)]


def _short_name(url: str) -> str:
    *folders, name = url.partition("?")[0].rstrip("/").removesuffix("/tokenizer.json").split("/")
    if len(folders) > 1 and folders[-1] == VERSIONS:
        return f"{folders[-2]} {name}"
    if len(folders) > 1 and folders[-1] == "snapshots":  # Hugging Face's cache: models--OWNER--NAME
        return folders[-2].rpartition("--")[2]
    return name or url


def run_facts(model: Model) -> Iterator[tuple[str, str]]:
    """Labels and values. A foreign model has only its rules of splitting."""
    rules, manifest = model.vocabulary.rules, model.manifest
    specials = " ".join(map(printable, rules.special_tokens[:_SPECIALS_SHOWN])) or "none"
    more = len(rules.special_tokens) - _SPECIALS_SHOWN
    yield "Pattern", rules.pattern
    yield "Normalization", "none" if rules.normalize == "none" else rules.normalize.upper()
    yield "Special tokens", specials + (f" and {more:,} more" if more > 0 else "")
    if not manifest:
        return
    settings, facts = manifest.settings, manifest.statistics
    if "min_frequency" in settings.model_fields_set:
        limit = settings.max_token_bytes
        yield "Min. frequency", f"{settings.min_frequency:,}"
        yield "Token length", f"at most {units.counted(limit, 'byte')}" if limit else "no limit"
        yield "Ties", f"broken by {settings.tie_break}"
    if settings.base:
        yield "Base model", units.counted(settings.base.vocab_size, "token")
    if facts.table_words:
        sampling = manifest.sampling
        yield "Word table", f"{units.counted(facts.table_words, 'word')}, {units.size(facts.table_bytes)}"
        yield "Sampling", f"from {units.size(sampling.full_table_bytes)} of words" if sampling else "none"
    if manifest.cut_from:
        yield "Cut from", _short_name(manifest.cut_from)
    elif manifest.stop_reason:
        yield "Stopped", _STOPPED[manifest.stop_reason]
    if facts.last_merge_count:
        yield "Last merge", f"a pair seen {units.counted(facts.last_merge_count, 'time')}"
    yield "Made", manifest.created[:16].replace("T", " ") + " UTC"
    yield "With", f"beam-bpe {manifest.beam_bpe_version}, Unicode {manifest.unicode_version}"
