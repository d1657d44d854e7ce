"""Limits on the tokens that training may learn.

Each limit depends only on a token's bytes, so a refused token cannot be reached by merging a different pair.
"""

import codecs
import ctypes
import functools
from dataclasses import dataclass

import regex

from bpe.errors import InputError
from bpe.model.alphabet import Alphabet
from bpe.training.scripts import Scripts

_BAN_SECONDS = 10  # for one token
_VERDICT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)
# What may be in an expression whose match depends on the text around it. Finding too much here is harmless.
_START_ANCHOR = regex.compile(r"(?<!(?<!\\)\[)\^|\\[AG]")
_END_ANCHOR = regex.compile(r"\$|\\[Zz]")
_OTHER_CONDITION = regex.compile(r"\(\?(?!:|[a-zA-Z]+[:)])|\(\*|\\[bBmM]|[*+?}]\+")


@dataclass(frozen=True)
class Limits:
    r"""The limits on a token. Training skips a pair whose token would break one of them.

    >>> limits = Limits(bans=(r"\d\d",), whole_characters=True, max_words=2)
    >>> [limits.allow(token) for token in (b"a1", b"a12", b"\xe4\xb8", b" \xe4\xb8", b" a b", b" a b c")]
    [True, False, True, False, True, False]
    """

    bans: tuple[str, ...] = ()
    whole_characters: bool = False
    max_words: int | None = None
    max_characters: int | None = None
    alphabet: Alphabet = Alphabet()  # noqa: RUF009
    scripts: Scripts | None = None

    def __bool__(self) -> bool:
        return self != Limits()

    @functools.cached_property
    def _bans(self) -> list[regex.Pattern[str]]:
        return [regex.compile(ban) for ban in self.bans]

    def allow(self, token: bytes) -> bool:
        if self.whole_characters and not is_whole_or_beginning(token):
            return False
        if self.scripts and not self.scripts.allow(token):
            return False
        text = token.decode(errors="surrogateescape")  # partial characters become surrogates, which are not letters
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
                    f"`ban` {ban.pattern!r} takes over {_BAN_SECONDS} s on a token of {len(token):,} bytes; simplify it"
                ) from None
        return True


class LimitsCallback:
    """Wraps `Limits` as a C function, which the merge kernels call for the pair that they would merge next."""

    def __init__(self, limits: Limits) -> None:
        errors: list[BaseException] = []

        def verdict(text: int, length: int) -> int:
            try:
                return limits.allow(ctypes.string_at(text, length))
            except BaseException as error:  # an exception cannot propagate through compiled code
                errors.append(error)
                return -1

        self._errors = errors
        self._function = _VERDICT(verdict)
        self.address = (ctypes.cast(self._function, ctypes.c_void_p).value or 0) if limits else 0

    def raise_pending_error(self) -> None:
        """Raise the exception that the limits raised while a kernel was running, if there was one."""
        if self._errors:
            raise self._errors[0]


def is_whole_or_beginning(token: bytes) -> bool:
    """Return whether the bytes are whole characters, or the first bytes of a single character."""
    try:
        return codecs.utf_8_decode(token, "strict", False)[1] in (0, len(token))
    except UnicodeDecodeError:
        return False


def bans_long_characters(ban: str) -> bool:
    """Return whether a ban accidentally keeps out characters of three or four bytes.

    Such a character can only be merged from an unfinished character, so banning unfinished characters bans it too.
    """
    return not Limits((ban,)).allow("中".encode()[:2]) and Limits((ban,)).allow("中".encode())


def check_ban(expression: str) -> str:
    """Return a ban unchanged, or raise InputError if it is not a regular expression or would ban every token."""
    try:
        compiled = regex.compile(expression)
    except (regex.error, RecursionError, ValueError) as error:
        raise InputError(f"{expression!r} is not a regular expression: {error}") from None
    if compiled.search("") and _matches_in_any_context(expression):
        raise InputError(f"{expression!r} matches empty text, and so would ban every token")
    return expression


def _matches_in_any_context(expression: str) -> bool:
    """Return whether an expression that matches the empty text is sure to match somewhere in every text.

    With anchors of one kind only, the same empty match is found at that end of any text. With both kinds, or with
    a condition such as a look-ahead, the expression may well let some tokens pass.
    """
    has_both_anchors = _START_ANCHOR.search(expression) and _END_ANCHOR.search(expression)
    return not has_both_anchors and not _OTHER_CONDITION.search(expression)
