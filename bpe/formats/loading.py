"""Open a MODEL, in whichever format it is."""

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
from bpe.storage import Location

MAX_FILE = 2**30
_IN_FOLDERS = (huggingface.NAME, tekken.NAME, sentencepiece.NAME)
_SUFFIXES = (".json", ".tiktoken", ".model")  # over HTTP, only these names are taken for files


class LoadedTokenizer(NamedTuple):
    vocabulary: Vocabulary
    location: Location
    manifest: Manifest | None = None  # only ours have one
    notes: tuple[str, ...] = ()  # lasting facts of its files
    is_ranks: bool = False  # then its file said nothing of splitting or of special tokens
    file: Location | None = None  # another tool's, that it was read from
    warnings: tuple[str, ...] = ()  # of edits, and of files that could not be read

    def checksum(self) -> str:
        """The SHA-256 of its tokenizer.json, or whichever file it is."""
        if self.manifest:
            return sha256(FinishedOutput(self.location, self.manifest).read_as_it_is(huggingface.NAME))
        return sha256((self.file or self.location).read())

    @property
    def settings(self) -> Settings:
        rules = self.vocabulary.word_rules
        return self.manifest.settings.with_rules(rules) if self.manifest else Settings(**rules.to_json())

    def check_splitting(self, pattern: str | None, normalize: str | None, digits: int | None = None) -> None:
        """Refuse options that were meant for a file of ranks, if this model has other rules of its own."""
        rules = self.vocabulary.rules
        asked = (SplitRules.of(pattern) if pattern else rules).with_digits(digits)
        if asked.splitting != rules.splitting or normalize not in (None, rules.normalize):
            raise InputError(
                f"{self.location} has the pattern {rules.description} and the normalization {rules.normalize}; "
                "--pattern, --digits and --normalize are only for a file of ranks"
            )


class OtherKind(InputError):
    """A tokenizer that `ForeignTokenizer` may be able to run."""

    def __init__(self, message: str, content: bytes = b"") -> None:
        super().__init__(message)
        self.content = content


def load_tokenizer(location: Location, rules: SplitRules | None = None) -> LoadedTokenizer:
    """`rules` are for a file of ranks, which has none of its own."""
    if (location.name.lower().endswith(_SUFFIXES) or not location.is_http) and location.entry():
        return _from_file(location, location, rules)
    while found := FinishedOutput.find(location):
        try:
            return _from_ours(found)
        except InputError:
            if FinishedOutput.find(location) == found:  # else it was replaced just now
                raise
    if (location / ours.VOCAB).entry():
        raise InputError(
            f"{location} has no {MANIFEST}, so it is not a finished model; "
            f"to use it all the same, name the {huggingface.NAME} in it"
        )
    for name in _IN_FOLDERS:
        if (location / name).entry():
            return _from_file(location / name, location, rules)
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


def _from_file(file: Location, given: Location, rules: SplitRules | None) -> LoadedTokenizer:
    if (entry := file.entry()) and entry.size > MAX_FILE:
        raise InputError(f"{file} is larger than {MAX_FILE >> 30} GiB, the limit for a tokenizer's file")
    data = file.read()
    if tiktoken.is_ranks(text := data.removeprefix(codecs.BOM_UTF8)):
        if rules is None:
            raise InputError(
                f"{file} holds tiktoken's ranks, which do not say how text is split; give --pattern "
                "(llama3 for Llama 3, o200k for Llama 4 and gpt-oss, qwen2 with --normalize nfc for Qwen)"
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
    has_company = file.name in _IN_FOLDERS and "?" not in file.url
    beside = transformers.find_files(file.parent, warnings) if has_company else {}
    configured = transformers.configured_pieces if is_pieces else transformers.configured
    vocabulary = configured(vocabulary, beside, file.parent, notes, may_grow=given is not file)
    return LoadedTokenizer(vocabulary, given, notes=tuple(notes), file=file, warnings=tuple(warnings))
