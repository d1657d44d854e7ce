"""Corpora for the tests of training data, and ways to look at what `tokenize` made of them."""

import json
import random

from bpe.storage import Location
from tests.ids import manifest_of
from tests.support import jsonl, translations, write

BOS = "<|begin|>"
EOS = "<|end|>"
FORMATS = ["parquet", "npy", "megatron", "raw", "llmc", "datatrove"]


def numbered(name, count, language="de", most_words=30):
    """Return distinct documents of real words. Each begins with `name` and its number."""
    words = " ".join(translations(language)).split()
    draw = random.Random(name)
    return [" ".join([name, str(n), *draw.choices(words, k=draw.randint(1, most_words))]) for n in range(count)]


def name_of(text):
    return text.split()[0]


def number_of(text):
    return int(text.split()[1])


def write_in_order(folder, documents, files=1):
    """Write JSON Lines files that, read by name, hold the documents in order."""
    for number in range(files):
        some = documents[len(documents) * number // files : len(documents) * (number + 1) // files]
        write(folder / f"{number:02}.jsonl", jsonl(some))
    return folder


def write_records(file, records):
    return write(file, "".join(json.dumps(record) + "\n" for record in records))


def sources_of(folder, corpus, **settings):
    """Write a source for each entry of `corpus`. A keyword has further settings for the source of its name."""
    return [
        {"name": name, "paths": [str(write_in_order(folder / name, documents, 2))], **settings.get(name, {})}
        for name, documents in corpus.items()
    ]


def data_files(folder):
    """Return the bytes of the parts on both sides. Files that hold the output's own path are left out."""
    folder = folder if isinstance(folder, Location) else Location.of(folder)
    names = [name for part in manifest_of(folder)["parts"] for name in part["files"]]
    if (folder / "validation/manifest.json").entry():
        names += [
            f"validation/{name}" for part in manifest_of(folder / "validation")["parts"] for name in part["files"]
        ]
    assert names
    return {name: (folder / name).read() for name in names}


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def listed_files(folder):
    """Return the files that the manifests account for."""
    names = {"manifest.json", *manifest_of(folder)["files"]}
    if (folder / "validation/manifest.json").exists():
        names |= {f"validation/{name}" for name in listed_files(folder / "validation")}
    return names
