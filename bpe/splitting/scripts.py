"""Look up a character's script as SentencePiece does. The table is written by scripts/make_script_table.py."""

import bisect
import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path

COMMON = "Common"
INHERITED = "Inherited"
HAN = "Han"
_LONG_VOWEL = 0x30FC  # it counts as Han, like the kana that it follows


@functools.cache
def _runs() -> tuple[list[int], list[str]]:
    """Return the first code point of each run of one script, followed by the end, and the script of each run."""
    table = json.loads((Path(__file__).parent / "scripts.json").read_bytes())
    names = (HAN if name in ("Hiragana", "Katakana") else name for name in table["scripts"].split())
    runs = dict(zip(itertools.accumulate(table["run_lengths"], initial=0), [*names, ""], strict=True))
    runs = {_LONG_VOWEL + 1: COMMON} | runs | {_LONG_VOWEL: HAN}
    return sorted(runs), [runs[start] for start in sorted(runs)][:-1]


@functools.lru_cache(2**16)
def script_of(character: str) -> str:
    """Return the name of a character's script. Kana count as Han.

    >>> [script_of(character) for character in "a1かー\u0301"]
    ['Latin', 'Common', 'Han', 'Han', 'Inherited']
    """
    starts, names = _runs()
    return names[bisect.bisect(starts, ord(character)) - 1]


def is_of_one_script(text: str) -> bool:
    """Return whether all characters have the same script. A combining mark goes with any script."""
    return len({*map(script_of, text)} - {INHERITED}) < 2


def ranges(is_wanted: Callable[[str], bool]) -> str:
    """Return the characters of the wanted scripts, as ranges for a character class in a regular expression."""
    starts, names = _runs()
    groups = itertools.groupby(range(len(names)), lambda run: is_wanted(names[run]))
    wanted = ([*runs] for is_in, runs in groups if is_in)
    return "".join(rf"\U{starts[runs[0]]:08x}-\U{starts[runs[-1] + 1] - 1:08x}" for runs in wanted)
