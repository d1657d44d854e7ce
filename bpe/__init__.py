"""Byte-pair encoding: load a tokenizer, and turn text into token ids and back.

Start with `Tokenizer.load`; `help(bpe.Tokenizer)` has a tour. Every error that is meant for users is a `BpeError`.
"""

from typing import TYPE_CHECKING

from bpe.errors import BpeError, InputError
from bpe.version import __version__ as __version__

__all__ = ["BpeError", "InputError", "Tokenizer"]

if TYPE_CHECKING:
    from bpe.tokenizer import Tokenizer
else:
    # Tokenizer is imported on first use, because Numba takes a moment to import. Type checkers must not see this
    # function, or they would accept any misspelled name.
    def __getattr__(name: str) -> object:
        if name == "Tokenizer":
            from bpe.tokenizer import Tokenizer

            return Tokenizer
        raise AttributeError(f"module 'bpe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "__doc__", "__name__", "__path__", "__version__"])
