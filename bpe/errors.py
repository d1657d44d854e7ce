"""The errors that users are meant to see. Each message says where the fault is, what caused it and how to fix it."""

from typing import NoReturn


class BpeError(Exception):
    """The base class of beam-bpe's errors. It is raised itself when work fails although the input is valid."""

    exit_status = 1


class InputError(BpeError, ValueError):
    """An argument, a setting or an input file is wrong, so the same call would fail again."""

    exit_status = 2


class StorageError(BpeError):
    """A file system refused a request, or kept failing."""


class NotFound(StorageError):
    """There is no such file."""


class NotReproducible(InputError):
    """A tokenizer is valid, but of a kind that only its own library can run."""


def refuse(what: str) -> NoReturn:
    """Raise `NotReproducible` for a tokenizer that has the feature `what`."""
    raise NotReproducible(f"it has {what}, which beam-bpe cannot reproduce exactly")
