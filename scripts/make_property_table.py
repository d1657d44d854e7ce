#!/usr/bin/env python3
"""Write bpe/splitting/dialects/properties.json. Needs `pip install tiktoken==0.14.0 tokenizers==0.23.3`.

The table holds what `\\p{...}` and `(?i)` match in Hugging Face and tiktoken. It is found by asking them
about every code point, for each category, script and yes-or-no property that the `regex` package can name.
"""

import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import regex
import tiktoken
from regex import _regex
from tokenizers import Regex, normalizers

TABLE = Path(__file__).parent.parent / "bpe" / "splitting" / "dialects" / "properties.json"
EVERYTHING = "".join(chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000)
BYTES = {bytes([byte]): byte for byte in range(256)}

Engine = Callable[[str, str], str]  # from an atom and a text, the characters that the atom does not match


def hugging_face(atom: str, text: str) -> str:
    return normalizers.Replace(Regex(f"(?:{atom}){{1,1000}}"), "").normalize_str(text)


def tik_token(atom: str, text: str) -> str:
    encoding = tiktoken.Encoding("probe", pat_str=f"[^{atom}]{{1,9}}", mergeable_ranks=BYTES, special_tokens={})
    return encoding.encode_to_numpy(text).astype(np.uint8).tobytes().decode()


def synonyms() -> list[list[str]]:
    """For each property, its names."""
    known = _regex.get_properties()
    names: dict[tuple[int, int], list[str]] = {}
    for number, values in (known["GC"], known["SCRIPT"]):
        for name, value in values.items():
            names.setdefault((number, value), []).append(name.lower())
    for name, (number, values) in known.items():
        if "YES" in values:
            names.setdefault((number, 1), []).append(name.lower())
    return [*map(sorted, names.values()), ["ascii"], ["punct"], ["cntrl"], ["digit"]]


def knows(engine: Engine, name: str) -> bool:
    try:
        engine(rf"\p{{{name}}}", "a")
    except Exception:  # tokenizers raises nothing more exact
        return False
    return True


def run_lengths(engine: Engine, name: str) -> str:
    """The lengths of the runs of code points that lack and have a property, in turn."""
    has = np.ones(sys.maxunicode + 1, bool)
    has[0xD800:0xE000] = False
    has[np.frombuffer(engine(rf"\p{{{name}}}", EVERYTHING).encode("utf-32-le"), np.uint32)] = False
    edges = np.flatnonzero(np.diff(has, prepend=False, append=False))
    return " ".join(map(str, np.diff(edges, prepend=0)))


def case_groups() -> list[str]:
    """The groups of characters that `(?i)` takes as equal."""
    cased = "".join(regex.findall(r"[\p{Changes_When_Casemapped}\p{Changes_When_Casefolded}]", EVERYTHING))
    groups = set()
    for character in cased:
        encoding = tiktoken.Encoding("probe", pat_str=f"(?i){character}", mergeable_ranks=BYTES, special_tokens={})
        groups.add(bytes(encoding.encode_ordinary(cased)).decode())
    return sorted(group for group in groups if len(group) > 1)


def main() -> None:
    sets: dict[str, int] = {}
    names: dict[str, dict[str, int]] = {"huggingface": {}, "tiktoken": {}}
    for (title, engine), group in itertools.product(zip(names, (hugging_face, tik_token), strict=True), synonyms()):
        if known := [name for name in group if knows(engine, name)]:
            number = sets.setdefault(run_lengths(engine, max(known, key=len)), len(sets))
            names[title] |= dict.fromkeys(known, number)
    table = {**names, "run_lengths": list(sets), "case_groups": " ".join(case_groups())}
    TABLE.write_text(json.dumps(table, separators=(",", ":"), ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    main()
