"""What Megatron needs beside the parts: its file of weights and prefixes, and warnings of what would stop its loader.

scripts/check_loaders.py checks these against Megatron's own data sets.
"""

import os
import re
from collections.abc import Sequence

from bpe.storage import Location
from bpe.types import Json
from pipelines import units

DATA_ARGS = "data-args.txt"

_S3 = ("s3", "s3a")
_FEWEST_DOCUMENTS = 501  # Megatron rounds a thousandth of a part's documents to get its default test split
_MOST_PARTS = 32_766  # in a blend
_FILES_FOR_A_PART = 12  # three for the part, and three cached indexes for each of three splits
_USUAL_FILE_LIMIT = 1024
_OTHER_FILES = 64  # left for the rest of a training process
_PREFIX = re.compile(r"part-\d+")


def data_args(folder: Location, parts: Sequence[Json]) -> bytes:
    """Return the file for `--data-args-path`, which has a weight and a prefix for each part.

    A part's weight is its number of tokens, so that Megatron goes through all parts at the same pace.
    """
    root = _spelled(folder)
    lines = [f"{part['tokens']} {root}/{part['files'][0].removesuffix('.bin')}\n" for part in parts]
    return os.fsencode("".join(lines))


def _spelled(folder: Location) -> str:
    """Return a folder as Megatron spells it, without any credentials."""
    if folder.protocol in _S3:
        return "s3://" + str(folder).partition("://")[2]
    return str(folder)


def loader_warnings(folder: Location, parts: Sequence[Json], has_validation: bool) -> list[str]:
    """Return a warning for each reason why Megatron could not load these parts.

    An output with a validation side is loaded without `--split`, so its parts may be of any size.
    """
    warnings = [*_path_warnings(folder), *_count_warnings(len(parts))]
    if not has_validation:
        warnings += _split_warnings([part["documents"] for part in parts])
    return warnings


def _path_warnings(folder: Location) -> list[str]:
    if not folder.is_local and folder.protocol not in _S3:
        return [
            f"Megatron cannot read the prefixes in {folder / DATA_ARGS}, since it opens only local paths, s3:// and "
            "msc://; copy or mount the folder, and change the prefixes to match"
        ]
    if any(character.isspace() for character in _spelled(folder)):
        return [
            f"Megatron cannot read the prefixes in {folder / DATA_ARGS}, since it splits that file at white space; "
            "move or link the folder to a path without any, and change the prefixes to match"
        ]
    return []


def _count_warnings(parts: int) -> list[str]:
    if parts > _MOST_PARTS:
        return [f"Megatron blends at most {_MOST_PARTS:,} parts, and there are {parts:,}; give fewer --parts"]
    files = parts * _FILES_FOR_A_PART
    most = (_USUAL_FILE_LIMIT - _OTHER_FILES) // _FILES_FOR_A_PART
    if parts > most:
        return [
            f"Megatron keeps up to {files:,} files open for {parts:,} parts, and the usual limit for a process is "
            f"{_USUAL_FILE_LIMIT:,}; give --parts {most} or fewer, or raise `ulimit -n` for training"
        ]
    return []


def _split_warnings(documents: Sequence[int]) -> list[str]:
    """Warn of the parts whose test split would be empty. `documents` has the number in each part."""
    small = sum(count < _FEWEST_DOCUMENTS for count in documents)
    if not small:
        return []
    remedy = "give --validation, or give Megatron another --split"
    if sum(documents) >= _FEWEST_DOCUMENTS:
        remedy = f"give fewer --parts, {remedy}"
    return [
        f"Megatron's default --split 969,30,1 hangs or aborts on a part of fewer than {_FEWEST_DOCUMENTS} documents, "
        f"and the output has {units.counted(small, 'such part')}; {remedy}"
    ]


def cache_warnings(folder: Location) -> list[str]:
    """Warn if Megatron has cached indexes of earlier parts in this folder. It finds them by the parts' paths alone."""
    if not folder.is_local:
        return []
    _, folders = folder.level("part-")
    caches = [folder / name / "cache" for name in folders if _PREFIX.fullmatch(name)]
    if not any(cache.files() for cache in caches):
        return []
    return [
        "Megatron has cached indexes of earlier parts, and would read wrong samples from the new ones; "
        f"remove {folder}/part-*/cache before training, and empty any --data-cache-path"
    ]
