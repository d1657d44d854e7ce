"""Open what a job wrote, or a foreign tokenizer.json."""

import hashlib
import json
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import InputError
from bpe.formats import huggingface
from bpe.model import export
from bpe.model.vocabulary import Merge, Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.types import Json

FORMAT_VERSION = 1  # of manifest.json with the files that it lists, and of latest.json
MANIFEST = "manifest.json"
LATEST = "latest.json"
VERSIONS = "versions"


class Model(NamedTuple):
    vocabulary: Vocabulary
    location: Location
    manifest: Json  # empty for a tokenizer.json


def sha256(data: bytes | memoryview) -> str:
    """A file's checksum, as the manifest lists it."""
    return hashlib.sha256(data).hexdigest()


def parse_versioned(data: bytes, file: Location) -> Json:
    """Parse a JSON file of ours, unless it is damaged or from a later release."""
    try:
        content = json.loads(data)
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged, or was not written by beam-bpe") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{file} has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")
    return content


def seal(manifest: Json) -> bytes:
    """A manifest's bytes, with a checksum of the settings that encoding depends on."""
    return json.dumps(manifest | {"settings_sha256": _settings_digest(manifest)}, indent=1).encode() + b"\n"


def _settings_digest(manifest: Json) -> str:
    covered = [manifest.get("settings"), manifest.get("foreign")]
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def read_manifest(folder: Location) -> Json | None:
    file = folder / MANIFEST
    data = file.read_if_there()
    if data is None:
        return None
    manifest = parse_versioned(data, file)
    if manifest.get("settings_sha256") != _settings_digest(manifest) or not isinstance(manifest.get("files"), dict):
        raise InputError(f"{file} is damaged: its settings do not match their checksum")
    return manifest


def find_output(location: Location) -> tuple[Location, Json] | None:
    """The folder and manifest of an output folder, or of a retraining root's latest version."""
    if (manifest := read_manifest(location)) is not None:
        return location, manifest
    if (pointer := (location / LATEST).read_if_there()) is None:
        return None
    folder = location / VERSIONS / str(parse_versioned(pointer, location / LATEST).get("version"))
    if (manifest := read_manifest(folder)) is None:
        raise InputError(f"{location / LATEST} points to {folder}, which has no {MANIFEST}")
    return folder, manifest


def read_checked(folder: Location, manifest: Json, name: str) -> bytes:
    data = (folder / name).read_if_there()
    if data is None:
        raise InputError(f"{folder} is damaged: {name} is missing")
    if sha256(data) != manifest["files"].get(name):
        raise InputError(f"{folder} is damaged: {name} does not match its checksum in {MANIFEST}")
    return data


def load_model(location: Location) -> Model:
    if (location.name.lower().endswith(".json") or not location.is_http) and location.entry():
        return Model(huggingface.read_tokenizer_json(location.read(), str(location)), location, {})
    found = find_output(location)
    if found is None:
        if (location / "tokenizer.json").entry():
            raise InputError(
                f"{location} has no {MANIFEST}, so it is not a finished model; "
                "if it is another tool's, name the tokenizer.json in it"
            )
        raise InputError(f"no model at {location}: expected a folder with {MANIFEST} or {LATEST}, or a tokenizer.json")
    folder, manifest = found
    if "vocab.parquet" not in manifest["files"]:
        raise InputError(f"{folder} holds only a word table; make a model from it with bpe train --counts")
    files = {name: read_checked(folder, manifest, name) for name in export.NAMES if name in manifest["files"]}
    return Model(_vocabulary(files, manifest), folder, manifest)


def _columns(data: bytes, *names: str) -> list[list[Any]]:
    table = pq.ParquetFile(pa.BufferReader(data)).read(list(names), use_threads=False)
    return [table[name].to_pylist() for name in names]


def _vocabulary(files: dict[str, bytes], manifest: Json) -> Vocabulary:
    rules = SplitRules.from_json(manifest["settings"])
    tokens, kinds = _columns(files["vocab.parquet"], "token", "kind")
    merges = map(Merge, *_columns(files["merges.parquet"], "left_id", "right_id", "id", "count"))
    ids = {tokens[token].decode(): token for token, kind in enumerate(kinds) if kind == "special"}
    special_ids = {text: ids[text] for text in rules.special_tokens}
    return Vocabulary(rules, tuple(tokens), special_ids, tuple(merges), manifest.get("foreign", {}))
