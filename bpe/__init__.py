"""Byte-pair encoding: load a tokenizer, and turn text into token ids and back.

Start with `Tokenizer.load`; `help(bpe.Tokenizer)` has a tour. `TokenDataset` reads a tokenized corpus for training.
Every error that is meant for users is a `BpeError`.
"""

from typing import TYPE_CHECKING

from bpe.errors import BpeError, InputError
from bpe.version import __version__ as __version__

__all__ = ["BpeError", "InputError", "TokenDataset", "Tokenizer"]

if TYPE_CHECKING:
    from bpe.dataset import TokenDataset
    from bpe.tokenizer import Tokenizer
else:
    # The classes are imported on first use, because Numba and NumPy take a moment to import. Type checkers must not
    # see this function, or they would accept any misspelled name.
    def __getattr__(name: str) -> object:
        if name == "Tokenizer":
            from bpe.tokenizer import Tokenizer

            return Tokenizer
        if name == "TokenDataset":
            from bpe.dataset import TokenDataset

            return TokenDataset
        raise AttributeError(f"module 'bpe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__doc__", "__name__", "__path__", "__version__"])
