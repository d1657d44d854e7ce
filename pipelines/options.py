"""Every option, declared once. The flags, config keys, API arguments and docs/options.md follow from this."""

import codecs
import os
import re
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from bpe.judging.audit.findings import TITLES, TOP, Suspicion

MERGING = ("train", "retrain")
WRITING = ("count", *MERGING)
AUDITING = ("audit", "report")
JUDGING = ("evaluate", "report", "diff", "audit", "prune")
TOKENIZE = ("tokenize",)
OVER_A_CORPUS = (*WRITING, *TOKENIZE)
READING = (*OVER_A_CORPUS, *JUDGING)
RETRAIN = ("retrain",)
FINISHING = (*WRITING, "export")
FRAMING = (*FINISHING, *TOKENIZE)
LOADING = (*READING, "export")

# What the options are for, by the first of each group.
GROUPS = {
    "inputs": "Input and output",
    "vocab_size": "The vocabulary",
    "base": "Building on another model",
    "temperature": "The word table",
    "alphabet": "SentencePiece's kind of model",
    "superwords": "Beyond plain BPE",
    "special_tokens": "Added tokens, roles and the template",
    "format": "Reading the text",
    "grow_by": "Retraining",
    "model": "Tokenizing",
    "top": "The audit",
    "runner": "Running the job",
    "project": "Dataflow",
}

_UNITS = {prefix: 1000**power for power, prefix in enumerate(["", "k", "m", "g", "t"])}
_UNITS |= {f"{prefix}i": 1024**power for power, prefix in enumerate("kmgt", 1)}


def _size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*((?:[kmgt]i?)?)b?\s*", value.lower())
    if not found:
        raise ValueError("should be a size such as 500KB, 64MB or 2GiB")
    return round(float(found[1]) * _UNITS[found[2]])


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("is not an encoding that Python knows; examples are cp1252 and shift_jis") from None


def _pattern(pattern: str) -> str:
    from bpe.splitting.pre_tokenizers import check_pattern

    return check_pattern(pattern)


def _ban(expression: str) -> str:
    from bpe.training.limits import check_ban

    return check_ban(expression)


def _added_tokens(tokens: tuple[str, ...]) -> tuple[str, ...]:
    for token, times in Counter(map(_added_token, tokens)).items():
        if times > 1:
            raise ValueError(f"{token!r} is given twice")
    return tokens


def _added_token(token: str) -> str:
    from bpe.model.spelling import unspell

    if len(token.encode()) < 2 or len(unspell(token) or b"") == 1:
        raise ValueError(f"{token!r} is empty or would take the place of a byte's token")
    return token


Integer = Annotated[int, BeforeValidator(_not_boolean), Field(lt=2**63)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Ratio = Annotated[Number, Field(gt=0)]
Size = Annotated[Integer, BeforeValidator(_size), Field(gt=0)]
Url = Annotated[str, Field(min_length=1), BeforeValidator(_path)]
Urls = Annotated[tuple[Url, ...], BeforeValidator(_several)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_several)]
Bans = Annotated[tuple[Annotated[str, AfterValidator(_ban)], ...], BeforeValidator(_several)]
Suspicions = Annotated[tuple[Suspicion, ...], BeforeValidator(_several)]
Token = Annotated[str, AfterValidator(_added_token)]
Tokens = Annotated[Strings, AfterValidator(_added_tokens)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Format = Literal["text", "jsonl", "json", "parquet", "arrow", "csv", "tsv", "raw-tsv", "spark-csv", "wet"]
Documents = Literal["file", "line"]


def option(
    default: Any, text: str, commands: tuple[str, ...], value: str = "", flag: str | None = "", **limits: Any
) -> Any:
    """`value` names the flag's argument. `flag` replaces the name made from the key; None means no flag."""
    extra: dict[str, Any] = {"commands": commands, "value": value, "flag": flag}
    return Field(default, description=text, json_schema_extra=extra, **limits)


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class SourceOptions(_Model):
    """One `[[sources]]` table. From `format` on, its keys override the job's."""

    name: str = Field(min_length=1)
    paths: Urls = ()
    heldout: Urls = ()
    weight: Number | None = Field(default=None, gt=0)
    share: Number | None = Field(default=None, gt=0, le=1)
    temperature: Number | None = Field(default=None, ge=0.1)
    parallel: Urls = ()
    ratio: Ratio | dict[str, Ratio] | None = None
    heldout_parallel: Urls = ()
    format: Format | None = None
    text_field: str | None = None
    text_column: Integer | None = Field(default=None, ge=1)
    group_by: str | None = Field(default=None, min_length=1)
    sample: Number | None = Field(default=None, gt=0, le=1)
    encoding: Encoding | None = None
    documents: Documents | None = None
    include: Strings | None = None
    exclude: Strings | None = None

    @model_validator(mode="after")
    def _weight_or_share(self) -> "SourceOptions":
        if self.weight is not None and self.share is not None:
            raise ValueError("give a weight or a share, not both")
        return self


class Options(_Model):
    # fmt: off
    inputs: Urls = option(
        (), "Files, folders, globs, or - for standard input; on the command line, the arguments", OVER_A_CORPUS,
        flag=None)
    sources: tuple[SourceOptions, ...] = option((), "Named sources, in place of inputs", READING, flag=None)
    counts: Url | None = option(None, "Start from this word table, in place of inputs", ("train",), "URL")
    on: Urls = option(
        (), "Held-out text, in place of the sources' own; for prune, the text to serve. Repeats, once a source",
        JUDGING, "INPUT")
    parallel: bool = option(
        False, "The held-out texts are translations of one another: compare what each costs", ("evaluate",))
    output: Url | None = option(None, "The folder to write", FRAMING, "URL")
    overwrite: bool = option(
        False, "Replace a finished output, once the new one is ready", ("train", "count", "export", *TOKENIZE))

    vocab_size: Integer = option(
        32768, "Added tokens + 256 bytes + any characters + merges", (*MERGING, "explain"), "N", le=2**24)
    pattern: Annotated[str, AfterValidator(_pattern)] = option(
        "o200k", "gpt2, cl100k, o200k, llama3, qwen2, qwen3.5, tekken, deepseek, none (a document is one word) or "
        "regex:EXPRESSION. A MODEL that is a file of ranks needs one", (*LOADING, "explain"), "P")
    digits: Integer | None = option(
        None, "With a named pattern, the most digits in a word", (*LOADING, "explain"), "N", ge=1, le=16)
    normalize: Literal["none", "nfc", "nfkc"] = option(
        "none", "Applied before splitting, and stored in the model", (*LOADING, "explain"))
    min_frequency: Integer = option(
        2, "Stop when the best pair is rarer; with characters, 1 by default", (*MERGING, "explain"), "N", ge=0)
    max_token_bytes: Integer | None = option(None, "The longest token allowed", (*MERGING, "explain"), "N", ge=2)
    tie_break: Literal["ids", "bytes"] = option(
        "ids", "Among equal counts, take the smallest ids or the smallest merged bytes", (*MERGING, "explain"))

    base: Url | None = option(None, "Keep every id of this model, and add merges", WRITING, "MODEL")
    like: Url | None = option(
        None, "Take this model's splitting, added tokens, roles and template, and learn fresh merges", WRITING, "MODEL")

    temperature: Number | None = option(
        None, "Give each source a share in proportion to its bytes to the power 1/T", WRITING, "T", ge=0.1)
    max_table_size: Size | None = option(
        None, "The bytes of distinct words above which the table is sampled; by default from the "
        "coordinator's memory", MERGING, "SIZE")
    exact: bool = option(False, "Refuse to sample: stop, and say how much memory is needed", MERGING)

    alphabet: Literal["bytes", "characters"] = option(
        "bytes", "What merging starts from. characters gives SentencePiece's kind of model, with Llama 2's settings",
        WRITING)
    character_coverage: Number = option(
        0.99995, "The commonest, which make up this share of the text, become tokens",
        MERGING, "X", gt=0, le=1)
    max_piece_length: Integer = option(16, "The most in a token", MERGING, "N", ge=1, le=512)
    dummy_prefix: bool = option(True, "Put a space before each text", WRITING)
    split_digits: bool = option(True, "Keep each digit alone", WRITING)
    split_by_script: bool = option(True, "Keep a token to one Unicode script", WRITING)

    superwords: Integer = option(0, "The last N learned tokens may span words", MERGING, "N", ge=0)
    max_token_words: Integer = option(4, "The most words, between white space, in a superword", MERGING, "N", ge=1)
    balance: Literal["none", "parity"] = option(
        "none", "parity gives each merge to the source that is served worst, by its parallel text or its ratio",
        MERGING)
    global_merges: Integer = option(0, "With parity: the first N merges go by all sources together", MERGING, "N", ge=0)
    parity_window: Integer | None = option(
        None, "With parity: pass over a source that had too many of the last N turns", MERGING, "N", ge=1, le=2**20)
    parity_alpha: Number = option(2.0, "Too many turns are more than X times an even share", MERGING, "X", gt=0)
    ban: Bans = option((), "No learned token's text contains a match; repeats", (*MERGING, "explain"), "REGEX")
    whole_characters: bool = option(
        False, "A learned token is whole characters, or the beginning of one", (*MERGING, "explain"))

    special_tokens: Tokens = option(
        (), "A token that is cut out of the text before splitting; repeats",
        (*FINISHING, "explain"), "T", "special-token")
    bos_token: Token | None = option(None, "The special token that begins a text", FRAMING, "T")
    eos_token: Token | None = option(None, "The special token that ends a text", FRAMING, "T")
    pad_token: Token | None = option(None, "The special token that pads a batch", FINISHING, "T")
    unk_token: Token | None = option(None, "The unknown token, for programs that want one", FINISHING, "T")
    add_bos: bool = option(
        False, "Put the BOS first: with add_special_tokens, or in tokenize", FRAMING, flag="add-bos/--no-add-bos")
    add_eos: bool = option(
        False, "Put the EOS last: with add_special_tokens, or in tokenize, which does by default",
        FRAMING, flag="add-eos/--no-add-eos")
    added_tokens: Tokens = option(
        (), "A token that is always matched whole, and is not special; repeats", FINISHING, "T", "added-token")
    reserved_tokens: Integer = option(0, "Special tokens <|reserved_0|> and on", FINISHING, "N", ge=0, le=2**16)
    special_ids: Literal["first", "last"] = option(
        "first", "Whether new special and added tokens get their ids before the merges or after them", WRITING)
    chat_template: Url | None = option(None, "A Jinja template for apply_chat_template", FINISHING, "FILE")

    format: Format | None = option(None, "The format of the input files; by default detected", READING)
    text_field: str = option("text", "The field or column of the text; may be a.nested.path", READING, "NAME")
    text_column: Integer | None = option(
        None, "The column of the text in a table without a header, from 1", READING, "N", ge=1)
    group_by: str | None = option(
        None, "Make each value of this field, column or Hive folder key a source", (*WRITING, *JUDGING), "FIELD",
        min_length=1)
    sample: Number | None = option(
        None, "Keep this share of the documents, by a hash of each", OVER_A_CORPUS, "SHARE", gt=0, le=1)
    encoding: Encoding = option("utf-8", "The encoding of text files without a byte-order mark", READING, "E")
    documents: Documents = option("file", "What a document is in plain text; a line keeps its end", READING)
    include: Strings = option((), "In folders, read only the files that match; repeats", READING, "GLOB")
    exclude: Strings = option((), "In folders, pass over the files that match; repeats", READING, "GLOB")
    on_bad_record: Literal["fail", "skip"] = option("fail", "What to do with an unreadable record", READING)
    max_bad_share: Number = option(
        0.1, "When skipping, fail if more than this share of a source's records is bad", READING, "X", ge=0, le=1)

    grow_by: Integer | None = option(
        None, "Add this many tokens to the latest version, in place of a fresh vocabulary", RETRAIN, "N", gt=0)
    max_regression: Number = option(
        0.02, "Fail a version whose held-out tokens rise by more than this share", RETRAIN, "X", ge=0)
    max_shrink: Number = option(
        0.5, "Fail a version if a source lost more than this share of its bytes", RETRAIN, "X", ge=0, le=1)
    reject_on: Suspicions = option(
        (), f"Fail a version whose audit finds a new token of this kind; repeats. The kinds: {', '.join(TITLES)}",
        RETRAIN, "KIND")

    model: Url | None = option(None, "The model to encode with", TOKENIZE, "MODEL")
    to: Literal["parquet", "npy", "megatron"] = option("parquet", "The format of the ids", TOKENIZE)
    allow_special: bool = option(False, "Give special tokens in the text their own ids", TOKENIZE)

    top: Integer = option(TOP, "The most tokens of each kind that the audit lists", AUDITING, "N", ge=1)
    max_reread: Annotated[Integer, BeforeValidator(_size)] = option(
        2 * 10**9, "The most bytes of training files to read again, to find the tokens that come from one; "
        "report reads none unless this is given", AUDITING, "SIZE", ge=0)

    runner: str = option("local", "local, dask, dataflow, or any Beam runner's name", READING, "R")
    workers: Integer | None = option(
        None, "Threads of a local run (by default all cores), of a cluster, or Dataflow's most workers. A remote "
        "coordinator uses all its cores", READING, "N", gt=0)
    shard_size: Size | None = option(None, "The input of one counting step; by default chosen", READING, "SIZE")
    work_dir: Url | None = option(
        None, "Where shard counts and checkpoints go; a rerun reuses what is valid there", READING, "URL")
    checkpoint_seconds: Number = option(120, "The time between checkpoints of the merge loop", MERGING, "S", ge=0)
    storage_options: dict[str, Any] = option({}, "fsspec's arguments, in a table by protocol", LOADING, flag=None)
    beam_args: Strings = option((), "Beam's own flags; on the command line, what follows --", READING, flag=None)
    dry_run: bool = option(False, "Print the plan and stop", OVER_A_CORPUS)
    quiet: bool = option(False, "Print only warnings and errors, and no notes", LOADING)

    project: str | None = option(None, "The Google Cloud project", READING, "ID")
    region: str | None = option(None, "The region", READING, "NAME")
    worker_image: str | None = option(None, "An image that has this package", READING, "IMAGE")
    labels: dict[str, str] = option({}, "More labels for the job", READING, flag=None)
    coordinator_memory: Size = option(32 * 10**9, "The memory to ask for the merge loop", MERGING, "SIZE")
    wait: bool = option(True, "Wait for the job, or return once it is submitted", OVER_A_CORPUS)
    # fmt: on


def details(name: str) -> dict[str, Any]:
    """What `option` was told."""
    extra = Options.model_fields[name].json_schema_extra
    assert isinstance(extra, dict)
    return extra


def options_of(command: str) -> list[str]:
    return [name for name in Options.model_fields if command in details(name)["commands"]]


def group_of(name: str) -> str:
    names = list(Options.model_fields)
    return next(GROUPS[first] for first in reversed(names[: names.index(name) + 1]) if first in GROUPS)
