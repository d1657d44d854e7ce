"""What a learned token may be. Each limit looks at the token's bytes alone, so no other merge can lead to them."""

import codecs
import ctypes
import functools
from dataclasses import dataclass

import regex

from bpe.errors import InputError
from bpe.model.alphabet import Alphabet

_BAN_SECONDS = 10  # for one token
_VERDICT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)


@dataclass(frozen=True)
class Limits:
    r"""A pair that would make a token beyond these is passed over.

    >>> limits = Limits(bans=(r"\d\d",), whole_characters=True, max_words=2)
    >>> [limits.allow(token) for token in (b"a1", b"a12", b"\xe4\xb8", b" \xe4\xb8", b" a b", b" a b c")]
    [True, False, True, False, True, False]
    """

    bans: tuple[str, ...] = ()
    whole_characters: bool = False
    max_words: int | None = None
    max_characters: int | None = None
    alphabet: Alphabet = Alphabet()  # noqa: RUF009

    def __bool__(self) -> bool:
        return self != Limits()

    @functools.cached_property
    def _bans(self) -> list[regex.Pattern[str]]:
        return [regex.compile(ban) for ban in self.bans]

    def allow(self, token: bytes) -> bool:
        if self.whole_characters and not is_whole_or_beginning(token):
            return False
        text = token.decode(errors="surrogateescape")  # no letter, digit or symbol stands for part of a character
        if len(text) > (self.max_characters or len(text)) or not self.alphabet.allows(token):
            return False
        if self.max_words and len(text.split()) > self.max_words:
            return False
        for ban in self._bans:
            try:
                if ban.search(text, concurrent=False, timeout=_BAN_SECONDS):
                    return False
            except TimeoutError:
                raise InputError(
                    f"--ban {ban.pattern!r} takes over {_BAN_SECONDS} s on a token of {len(token):,} bytes; simplify it"
                ) from None
        return True


class Judge:
    """Limits, as a function that the merge kernels can call. They ask only about the pair that would be next."""

    def __init__(self, limits: Limits) -> None:
        errors: list[BaseException] = []

        def verdict(text: int, length: int) -> int:
            try:
                return limits.allow(ctypes.string_at(text, length))
            except BaseException as error:  # it cannot pass through the kernel
                errors.append(error)
                return -1

        self._errors = errors
        self._function = _VERDICT(verdict)
        self.address = (ctypes.cast(self._function, ctypes.c_void_p).value or 0) if limits else 0

    def raise_its_error(self) -> None:
        if self._errors:
            raise self._errors[0]


def is_whole_or_beginning(token: bytes) -> bool:
    """Whether the bytes are whole characters, or the first few of one character."""
    try:
        return codecs.utf_8_decode(token, "strict", False)[1] in (0, len(token))
    except UnicodeDecodeError:
        return False


def bans_long_characters(ban: str) -> bool:
    """A character of three or four bytes can only be merged by way of an unfinished one."""
    return not Limits((ban,)).allow("中".encode()[:2]) and Limits((ban,)).allow("中".encode())


def check_ban(expression: str) -> str:
    try:
        compiled = regex.compile(expression)
    except (regex.error, RecursionError, ValueError) as error:
        raise InputError(f"{expression!r} is not a regular expression: {error}") from None
    if compiled.search("") and compiled.search("ab"):
        raise InputError(f"{expression!r} matches empty text, and so would ban every token")
    return expression
