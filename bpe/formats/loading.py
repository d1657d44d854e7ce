"""Load a tokenizer from a file or a folder, in any format that we read."""

import codecs
import json
from typing import NamedTuple

from bpe.errors import InputError, NotReproducible
from bpe.formats import edits, huggingface, ours, sentencepiece, tekken, tiktoken, transformers
from bpe.formats.folder import VERSIONS, FinishedOutput
from bpe.formats.huggingface import parsing
from bpe.formats.manifest import LATEST, MANIFEST, Manifest, Settings, repair, sha256
from bpe.model.vocabulary import Vocabulary
from bpe.splitting.rules import SplitRules
from bpe.storage import Location, read_published

MAX_FILE = 2**30
_IN_FOLDERS = (huggingface.NAME, tekken.NAME, sentencepiece.NAME)
_UNVERIFIED = (MANIFEST, *_IN_FOLDERS, transformers.CONFIG, *transformers.OVERRIDING)  # read without a checksum
_SUFFIXES = (".json", ".tiktoken", ".model")  # over HTTP, only these names are taken for files


class LoadedTokenizer(NamedTuple):
    """A vocabulary, and what is known of the files that it came from."""

    vocabulary: Vocabulary
    location: Location
    manifest: Manifest | None = None  # only a folder that beam-bpe wrote has one
    notes: tuple[str, ...] = ()  # remarks on its files that call for no action
    is_ranks: bool = False  # a file of ranks says nothing of splitting or of special tokens
    file: Location | None = None  # the file that it was read from, if it has no manifest
    warnings: tuple[str, ...] = ()  # about edits, and about files that could not be read

    def checksum(self) -> str:
        """Return the SHA-256 of its tokenizer.json, or of the one file that it was read from."""
        if self.manifest:
            return sha256(FinishedOutput(self.location, self.manifest).read_as_it_is(huggingface.NAME))
        return sha256((self.file or self.location).read())

    @property
    def settings(self) -> Settings:
        rules = self.vocabulary.word_rules
        return self.manifest.settings.with_rules(rules) if self.manifest else Settings(**rules.to_json())

    def check_splitting(self, pattern: str | None, normalize: str | None, digits: int | None = None) -> None:
        """Refuse options that were meant for a file of ranks, if this tokenizer has other rules of its own."""
        rules = self.vocabulary.rules
        asked = (SplitRules.of(pattern) if pattern else rules).with_digits(digits)
        if asked.splitting != rules.splitting or normalize not in (None, rules.normalize):
            raise InputError(
                f"{self.location} has the pattern {rules} and the normalization {rules.normalize}; "
                "`pattern`, `digits` and `normalize` are only for a file of ranks"
            )


class OtherKind(InputError):
    """A tokenizer that `ForeignTokenizer` may be able to run."""

    def __init__(self, message: str, content: bytes = b"") -> None:
        super().__init__(message)
        self.content = content


def load_tokenizer(location: Location, rules: SplitRules | None = None) -> LoadedTokenizer:
    """Load the tokenizer in a file or folder. `rules` are for a file of ranks, which has none of its own.

    If a job is replacing the folder's files, the result is the whole old tokenizer or the whole new one.
    """
    may_be_file = location.name.lower().endswith(_SUFFIXES) or not location.is_http
    if may_be_file and location.name in (*_IN_FOLDERS, tiktoken.NAME) and "?" not in location.url:
        loaded = read_published(location.parent, _UNVERIFIED, lambda view: _from_named_file(view, location, rules))
        if loaded:
            return loaded
    elif may_be_file and location.entry():
        return _from_file(location, None, location, rules, may_grow=False)
    return read_published(location, _UNVERIFIED, lambda view: _from_folder(view, location, rules))


def _from_named_file(view: Location, given: Location, rules: SplitRules | None) -> LoadedTokenizer | None:
    """Load a file with one of the usual names, from the published view of its folder. Return None if it is missing."""
    file = view / given.name
    if not file.entry():
        return None
    return _from_file(file, view if given.name in _IN_FOLDERS else None, given, rules, may_grow=False)


def _from_folder(location: Location, given: Location, rules: SplitRules | None) -> LoadedTokenizer:
    """Load a folder. `location` is the published view of the folder that the user has `given`."""
    if found := FinishedOutput.find(location):
        loaded = _from_ours(found)
        return loaded._replace(location=given) if found.folder is location else loaded
    if (location / ours.VOCAB).entry():
        raise InputError(
            f"{location} has no {MANIFEST}, so it is not a finished model; "
            f"to use it all the same, name the {huggingface.NAME} in it"
        )
    for name in _IN_FOLDERS:
        if (location / name).entry():
            return _from_file(location / name, None if "?" in given.url else location, given, rules, may_grow=True)
    if (location / VERSIONS).is_folder():
        raise InputError(f"{location} has versions but no {LATEST}; {repair(location)}")
    raise InputError(
        f"no model at {location}: expected a folder with {MANIFEST}, {LATEST}, {' or '.join(_IN_FOLDERS)}, "
        "or a tokenizer's file"
    )


def _from_ours(output: FinishedOutput) -> LoadedTokenizer:
    warnings: list[str] = []
    vocabulary = edits.as_edited(output, ours.read(output, unchecked=edits.EDITABLE), warnings)
    return LoadedTokenizer(vocabulary, *output, warnings=tuple(warnings))


def _from_file(
    file: Location, folder: Location | None, given: Location, rules: SplitRules | None, *, may_grow: bool
) -> LoadedTokenizer:
    """Load one file. With a `folder`, the files of transformers there give the roles and the chat template."""
    if (entry := file.entry()) and entry.size > MAX_FILE:
        raise InputError(f"{file} is larger than {MAX_FILE >> 30} GiB, the limit for a tokenizer's file")
    data = file.read()
    if tiktoken.is_ranks(text := data.removeprefix(codecs.BOM_UTF8)):
        if rules is None:
            raise InputError(
                f"{file} holds tiktoken's ranks, which do not say how text is split; give `pattern` "
                "(llama3 for Llama 3, o200k for Llama 4 and gpt-oss, qwen2 with `normalize` nfc for Qwen)"
            )
        with parsing(file, "file of ranks"):
            return LoadedTokenizer(tiktoken.read(text, rules), given, is_ranks=True, file=file)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is a Git LFS pointer; fetch the file itself with git lfs pull")

    notes = list[str]()
    warnings = list[str]()
    is_pieces = sentencepiece.is_model(data)
    try:
        if is_pieces:
            with parsing(file, "SentencePiece model"):
                vocabulary = sentencepiece.read(data)
        else:
            with parsing(file, f"{huggingface.NAME}, a {tekken.NAME}, a SentencePiece model or a file of ranks"):
                content = json.loads(data)
                if tekken.is_tekken(content):
                    return LoadedTokenizer(tekken.read(content), given, file=file)
                vocabulary = huggingface.read(content, file, notes)
    except NotReproducible as error:
        raise OtherKind(str(error), data) from None
    beside = transformers.find_files(folder, warnings) if folder else {}
    home = folder or file.parent
    if is_pieces:
        vocabulary = transformers.configured_pieces(vocabulary, beside, home, notes, may_grow=may_grow)
    else:
        vocabulary = transformers.configured(vocabulary, beside, home, notes, may_grow=may_grow, tokenizer_json=content)
    return LoadedTokenizer(vocabulary, given, notes=tuple(notes), file=file, warnings=tuple(warnings))
