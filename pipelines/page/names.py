"""Shorten the paths that the page shows, so that sharing the page does not reveal private folder names."""

import re
from collections import Counter
from collections.abc import Sequence

from bpe.judging.usage import Measured
from pipelines import units

_FOLDERS = re.compile(r"(?<![^\s(])(?:\w+:/)?/(?:[^\s/]+/)+(?=[^\s/])")


def without_folders(message: str) -> str:
    """Replace the folders of each path in a message with an ellipsis.

    >>> without_folders("12 times in /data/corpus/a.txt")
    '12 times in …/a.txt'
    """
    return _FOLDERS.sub("…/", message)


def tails(paths: Sequence[str]) -> list[str]:
    """Return the last two components of each path, or as many more as are needed to tell the paths apart.

    >>> tails(["/data/de/a.txt", "/data/old/fr/a.txt", "/data/new/fr/a.txt"])
    ['de/a.txt', 'old/fr/a.txt', 'new/fr/a.txt']
    """
    parts = {path: path.split("/") for path in paths}
    times = Counter(tuple(own[start:]) for own in parts.values() for start in range(len(own)))
    endings = ([parts[path][-size:] for size in range(2, len(parts[path]))] for path in paths)
    return [
        next(("/".join(ending) for ending in own if times[tuple(ending)] == 1), path)
        for path, own in zip(paths, endings, strict=True)
    ]


def of_models(urls: Sequence[str]) -> list[str]:
    """Return a distinct short name for each tokenizer."""
    names = units.tokenizer_names(urls)
    return [tail if name == url else name for name, url, tail in zip(names, urls, tails(urls), strict=True)]


def with_short_sources(measured: Measured) -> Measured:
    """Shorten the names of the sources that are named by their paths."""
    paths = [name for name in measured.usages if name.startswith("/") or "://" in name]
    short = dict(zip(paths, tails(paths), strict=True))
    usages = {short.get(name, name): usage for name, usage in measured.usages.items()}
    return Measured(measured.model, usages, measured.plain and with_short_sources(measured.plain))
