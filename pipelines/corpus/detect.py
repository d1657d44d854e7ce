"""Tell what a file is from its first bytes and its name."""

import codecs
import json
import re
from typing import NamedTuple

from bpe.errors import InputError
from pipelines.corpus.source import ReadSettings

HEAD = 2**16
COLUMNAR = ("parquet", "arrow")
TABLES = ("csv", "tsv", "raw-tsv", "spark-csv")
WITH_FIELDS = ("jsonl", "json", *COLUMNAR, *TABLES)
ARCHIVES = ("zip", "tar")
LARGEST_POINTER = 1024  # bytes

_COMPRESSED_NAME = re.compile(r"\.(gz|gzip|bgz|zst|zstd|bz2|bzip2|xz|lz4)$", re.I)
_LATER_NAME = re.compile(r"\.(psv|wet)(\.\w+)?$", re.I)
_EXTENSIONS = {
    **dict.fromkeys(["jsonl", "ndjson", "jsonlines", "ldjson"], "jsonl"),
    **dict.fromkeys(["parquet", "parq"], "parquet"),
    **dict.fromkeys(["arrow", "arrows", "feather"], "arrow"),
    **dict.fromkeys(["txt", "text", "md"], "text"),
    "json": "json",
    "csv": "csv",
    "tsv": "tsv",
    "tab": "tsv",
    "psv": "csv",
    "wet": "wet",
}
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BINARY_MAGIC = (b"%PDF-", b"PK\x03\x04", b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"\x7fELF")
_POINTERS = {  # what stands in for a file that was not fetched
    rb"version https?://(git-lfs|hawser)\S+\s+(ext-\S+ \S+\s+)*oid \w+:": ("Git LFS", "git lfs pull"),
    rb"# xet version \d+\s+filesize = ": ("Xet", "git xet checkout"),
    rb"((\.\./)*\.git)?/annex/objects/\S+\s*\Z": ("git-annex", "git annex get"),
}
_CONTROLS = bytes([*range(7), *range(14, 27), *range(28, 32)])


class Kind(NamedTuple):
    format: str  # or "binary", or one of ARCHIVES
    encoding: str = "utf-8"
    mark: int = 0  # the length of the byte-order mark
    was_text: bool = False  # whether release 1.0 took it for plain text, which it is not


def is_named_compressed(name: str) -> bool:
    return bool(_COMPRESSED_NAME.search(name))


def format_by_name(name: str) -> str | None:
    _, dot, extension = _COMPRESSED_NAME.sub("", name).rpartition(".")
    return _EXTENSIONS.get(extension.lower()) if dot else None


def detect(head: bytes, name: str, settings: ReadSettings) -> Kind:
    """`head` is the first HEAD bytes, decompressed."""
    claimed = settings.format or format_by_name(name)
    _refuse_pointer(head)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")) or head[257:265] in (b"ustar\x0000", b"ustar  \0"):
        return Kind("zip" if head.startswith(b"PK") and head[257:262] != b"ustar" else "tar")
    if head.startswith((b"PAR1\x15", b"PAR1\x16", b"ARROW1\0\0")) or re.match(rb"(?s)\xff{4}..\0\0", head):
        return Kind("parquet" if head.startswith(b"PAR1") else "arrow")
    if claimed in COLUMNAR:
        return Kind(claimed)
    mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
    encoding = _MARKS.get(mark, settings.encoding.removesuffix("-sig"))
    if encoding in ("utf-16", "utf-32"):
        encoding += "-be" if head.startswith(b"\0") else "-le"
    if encoding.startswith(("utf-16", "utf-32")):
        head = head[len(mark) :].decode(encoding, "replace").encode()
    else:
        head = head[len(mark) :]
    if _is_binary(head[:8192]):
        if re.match(rb"(?s)([^\0]\0|[^\0][\x01-\x06]){8}|(\0[^\0]){8}", head) and re.search(rb"[ \n]\0[a-z]\0", head):
            raise InputError("it looks like UTF-16 without a byte-order mark; give --encoding utf-16")
        return Kind("binary")
    head = head.lstrip()
    form = _text_format(head, claimed, settings)
    if not settings.format and form == "text" and (hidden := _hidden_format(head, claimed, settings)):
        return Kind(hidden, encoding, len(mark), was_text=True)
    return Kind(form, encoding, len(mark), not settings.format and bool(_LATER_NAME.search(name)))


def _refuse_pointer(head: bytes) -> None:
    for pattern, (kind, command) in _POINTERS.items() if len(head) < LARGEST_POINTER else ():
        if re.match(pattern, head.removeprefix(codecs.BOM_UTF8).lstrip()):
            raise InputError(f"this is a {kind} pointer, and not the data; fetch the data with {command}")


def _is_binary(head: bytes) -> bool:
    """A stray NUL, or a legacy encoding, does not make a file binary; both together do."""
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if head.startswith(_BINARY_MAGIC) or head.count(0) * 100 > len(head):
        return True
    if 0 not in head and controls * 30 <= len(head):
        return False
    try:
        codecs.utf_8_decode(head)
    except UnicodeDecodeError:
        return True
    return False


def _text_format(head: bytes, claimed: str | None, settings: ReadSettings) -> str:
    field = re.escape(settings.text_field.partition(".")[0].encode())
    if claimed is None and re.match(rb'(?i)(?:\[\s*\{\s*|\{ *)(?="|$)[^\n]*?"%s[^"]*"\s*:' % field, head):
        claimed = "json"  # records under a name such as part-00000
    if claimed is None and re.match(rb'\{ *"[^\n]*\}\s*\n\{ *"', head):
        claimed = "jsonl"  # records without the field, which must not be learned as text
    if claimed not in ("json", "jsonl"):
        return claimed or "text"
    first_line, line_feed, _ = head.partition(b"\n")
    is_indented = first_line.rstrip() == b"{" or (claimed == "json" and line_feed and b"}" not in first_line)
    return "json" if head.startswith(b"[") or is_indented else "jsonl"


def _hidden_format(head: bytes, claimed: str | None, settings: ReadSettings) -> str | None:
    """Of a file that only seems to be plain text."""
    if re.match(rb"WARC/\d+\.\d+\r?\n", head):
        return "wet"
    if claimed is None and _is_json_records(head, settings):
        return "json" if head.startswith(b"[") or b"}" not in head.partition(b"\n")[0] else "jsonl"
    if settings.text_column:
        return "tsv" if b"\t" in head.partition(b"\n")[0] else "csv"
    return _table_format(head, settings.text_field) if claimed is None else None


def _is_json_records(head: bytes, settings: ReadSettings) -> bool:
    """Whether it begins as an array of objects does, or with an object that has the text field."""
    if not (found := re.match(rb'(\[\s*)?\{\s*"(?:[^"\\\n]|\\.)*"\s*:', head)):
        return False
    text = head[found.end(1) if found[1] else 0 :].decode(errors="replace")
    field = settings.text_field.casefold()
    try:
        record, end = json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:  # the first record may be longer than the head
        is_cut = len(head) > HEAD // 5 and (error.pos > len(text) - 16 or error.msg.startswith("Unterminated"))
        return is_cut and bool(found[1] or f'"{field.partition(".")[0]}"' in text.casefold())
    except (ValueError, RecursionError):
        return False
    has_field = any(f"{field}.".startswith(f"{name.casefold()}.") for name in record)
    return has_field or bool(re.match(r"\s*,\s*\{" if found[1] else r'\s*\{\s*"', text[end:]))


def _table_format(head: bytes, field: str) -> str | None:
    """A first line of short names, one of which is the field, and a delimiter in the next."""
    header, below, *_ = *head[:4096].decode(errors="replace").splitlines(), "", ""
    for delimiter in ",;\t|":
        names = [name.strip(' "').casefold() for name in header.split(delimiter)]
        if field.casefold() in names and names[1:] and all(re.fullmatch(r"[\w .:/()#-]{0,64}", name) for name in names):
            return ("tsv" if delimiter == "\t" else "csv") if delimiter in below or '"' in below else None
    return None
