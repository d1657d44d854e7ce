"""Globs, matched against whole paths and followed folder by folder."""

import functools
import re
from collections.abc import Callable
from typing import Any

from fsspec.utils import glob_translate

from bpe.errors import InputError

MAGIC = re.compile(r"[*?\[]")

Places = frozenset[int]


def expression(glob: str) -> str:
    try:
        return glob_translate(glob).removesuffix(r"\Z").removesuffix(r"\z")
    except ValueError as error:
        raise InputError(f"bad glob {glob!r}: {error}") from None


def _bare(glob: str) -> str:
    return glob.removeprefix("./").strip("/")


@functools.lru_cache(256)
def any_part(globs: tuple[str, ...]) -> Callable[[str], Any]:
    """As in .gitignore, a glob may match at any depth, and one that matches a folder takes in its files."""
    choices = "|".join(expression(_bare(glob)) for glob in globs)
    return re.compile(rf"(?:^|/)(?:{choices})(?:/|\Z)", re.I).search


class Glob:
    """A glob's parts. A path's places are those parts that its next name may match; with none left, it is lost.

    >>> glob = Glob("20*/**/train")
    >>> inside = glob.step(glob.start, "2026")
    >>> sorted(inside), glob.step(inside, "train") == glob.end, sorted(glob.step(glob.start, "logs"))
    ([1, 2], True, [])
    """

    def __init__(self, glob: str, flags: int = 0) -> None:
        self.parts = glob.split("/") if glob else []
        self.matches = re.compile(rf"(?:{expression(glob)})(?:/|\Z)" if glob else "", flags).match
        self._fits = [re.compile(expression(part), flags).fullmatch for part in self.parts]
        self.end = frozenset([len(self.parts)])  # all that is below a matching folder matches
        self.start = self._places({0})

    @classmethod
    def at_any_depth(cls, glob: str) -> "Glob":
        """One of `any_part`'s."""
        return cls(f"**/{_bare(glob)}", re.I)

    def _places(self, places: set[int]) -> Places:
        for place, part in enumerate(self.parts):
            if part == "**" and place in places:
                places.add(place + 1)
        return self.end if self.end <= places else frozenset(places)

    def step(self, places: Places, name: str) -> Places:
        if places == self.end:
            return places
        fitting = (place for place in places if self._fits[place](name))
        return self._places({place if self.parts[place] == "**" else place + 1 for place in fitting})
