"""Open the models that a job names, and pass on what there is to say of them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bpe.errors import InputError, StorageError
from bpe.formats.folder import FinishedOutput
from bpe.formats.foreign import ForeignTokenizer
from bpe.formats.loading import LoadedTokenizer, OtherKind
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.types import Url
from pipelines.config import load_options
from pipelines.jobs.start import Origins
from pipelines.options import Options
from pipelines.output.folder import open_tokenizer
from pipelines.runners.display import Display
from pipelines.terminal import naming_flags, with_flags


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Before the work starts, storage that cannot be used is bad input and not a failed job."""
    try:
        yield
    except StorageError as error:
        raise InputError(str(error)) from None


class Models:
    def __init__(self, options: Options, display: Display) -> None:
        self._options = options
        self._display = display
        self.warnings: list[str] = []
        self.notes: list[str] = []

    @property
    def remarks(self) -> dict[str, list[str]]:
        """For the job's summary."""
        return {"warnings": self.warnings, "notes": self.notes}

    def note(self, *notes: str) -> None:
        """Lasting facts, which would be the same on every night and call for no alarm."""
        notes = tuple(map(with_flags, notes))
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        for note in notes:
            self._display.note(note)

    def warn(self, *warnings: str) -> None:
        warnings = tuple(map(with_flags, warnings))
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))
        for warning in warnings:
            self._display.warn(warning)

    @naming_flags()
    def open(self, url: str) -> LoadedTokenizer:
        options = self._options
        rules = None
        if "pattern" in options.model_fields_set:  # for a file of ranks
            rules = SplitRules.of(options.pattern, options.normalize).with_digits(options.digits)
        with refusing():
            model = open_tokenizer(Location.of(url, options.storage_options), rules)
        self.warn(*model.warnings)
        self.note(*model.notes)
        return model

    def origins(self, counts: FinishedOutput | None = None) -> Origins:
        base = self._options.base
        like = self._options.like
        if base and like:
            raise InputError("give --base, which keeps a model's merges, or --like, which learns fresh ones; not both")
        return Origins(self.open(base) if base else None, self.open(like) if like else None, counts)

    def open_all(self, urls: Sequence[str], given: Mapping[str, Any]) -> list[LoadedTokenizer]:
        """For a job that learns nothing. `given` are the options that do not come from a config."""
        models = list(map(self.open, urls))
        self._check_splitting(models, given)
        return models

    def open_any(self, urls: Sequence[str], given: Mapping[str, Any]) -> list[LoadedTokenizer | ForeignTokenizer]:
        """Like `open_all`, for a job that needs only ids."""
        models: list[LoadedTokenizer | ForeignTokenizer] = []
        for url in urls:
            try:
                models.append(self.open(url))
            except OtherKind as error:
                models.append(
                    ForeignTokenizer.of(Location.of(url, self._options.storage_options), error.content, str(error))
                )
        self._check_splitting([model for model in models if isinstance(model, LoadedTokenizer)], given)
        return models

    @naming_flags()
    def _check_splitting(self, models: Sequence[LoadedTokenizer], given: Mapping[str, Any]) -> None:
        options = self._options
        ranks = [model for model in models if model.is_ranks]
        for model in () if ranks else models:
            model.check_splitting(
                given.get("pattern") and options.pattern, given.get("normalize"), given.get("digits") and options.digits
            )
        if ranks and not given.get("pattern"):
            self.warn(f"{ranks[0].location} is split by the config's pattern, {options.pattern}; is that its own?")


def open_one(url: Url, **given: Any) -> LoadedTokenizer:
    """For a command that takes no config. `given` are `storage_options`, `pattern` and `normalize`."""
    return Models(load_options("export", None, given), Display(quiet=True)).open_all([str(url)], given)[0]
