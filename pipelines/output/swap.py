"""Replace a folder's files so that, whatever happens, it holds the old output or the new one.

Object stores cannot rename a folder, so the manifest, written last, is what makes the change.

    .bpe-publishing/OLD-UNIQUE/new/...     the whole new output
    .bpe-publishing/OLD-UNIQUE/old/...     the files that it replaces; readers fall back on these
    .bpe-publishing/OLD.json               the claim: made by one writer only, once its stage is whole

OLD stands for the manifest to be replaced. Whoever finds a claim may carry it out: forwards while the
stage has its new manifest, and backwards once that is gone.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bpe.errors import StorageError
from bpe.formats.folder import COUNTS, STAGING
from bpe.formats.manifest import MANIFEST, sha256
from bpe.storage import Location, log, whole_name
from pipelines.work.folder import unique

Contents = Mapping[str, bytes | Location]  # by name: a file's bytes, or where to copy it from
Puts = Mapping[Location, bytes | Location]  # the same, by place

_STAGED = re.compile(r"([0-9a-f]{16})(?:\.json|-[0-9a-f]{12}/(?:new|old)/.+)")
_STAGED_BY_1_0 = re.compile(r"started|[0-9a-f]{12}/.+")


def state_of(manifest: bytes | None) -> str:
    return sha256(manifest or b"")[:16]


class Claim(NamedTuple):
    stage: str
    old: str
    new: str
    added: list[str]
    replaced: list[str]
    stale: list[str]  # of the old output, with no successor

    @property
    def data(self) -> bytes:
        return json.dumps(self).encode()


class Swap:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._staging = folder / STAGING

    def _manifest(self) -> bytes | None:
        return (self._folder / MANIFEST).read_if_there()

    def _names(self) -> set[str]:
        return {*self._folder.children(), *(f"{COUNTS}/{name}" for name in (self._folder / COUNTS).children())}

    def claim(self, old: bytes | None, new: bytes, names: Collection[str], stale: Collection[str]) -> Claim:
        """What going from the manifest `old` to `new`, with files of these names, would take. Nothing is written."""
        names = {*names, MANIFEST}
        there = self._names()
        stage = f"{state_of(old)}-{unique()}"
        return Claim(stage, state_of(old), state_of(new), sorted(names - there), sorted(names & there), sorted(stale))

    def replace(self, claim: Claim, contents: Contents) -> bool:
        """Do it all. `contents` has the manifest too. False if another writer came first."""
        return self.complete(claim, self.stake(claim, contents))

    def to_stage(self, claim: Claim, contents: Contents) -> Puts:
        stage = self._staging / claim.stage
        olds = {stage / "old" / name: self._folder / name for name in claim.replaced}
        return {**olds, **{stage / "new" / name: content for name, content in contents.items()}}

    def to_folder(self, claim: Claim, side: str = "new") -> Puts:
        names = claim.added + claim.replaced if side == "new" else claim.replaced
        return {self._folder / name: self._staging / claim.stage / side / name for name in names}

    def stake(self, claim: Claim, contents: Contents, done: Collection[str] = ()) -> bool:
        """Fill the stage, and make the claim. Says whether it holds. The paths that are `done` are there already."""
        file = self._claim_file(claim)
        with self._undone_on_failure(claim):
            if file.read_if_there() != claim.data:  # else another attempt has come this far
                _put(self.to_stage(claim, contents), done)
            return file.create(claim.data) == claim.data and state_of(self._manifest()) == claim.old
        return False

    def complete(self, claim: Claim, holds: bool, done: Collection[str] = ()) -> bool:
        """Carry out a claim if it holds, and clear its stage either way. Says whether the new output stands."""
        with self._undone_on_failure(claim):
            if holds:
                _put(self.to_folder(claim), done)
        is_done = state_of(self._manifest()) == claim.new
        try:
            if not is_done:
                self._drop(claim, self._claim_file(claim).read_if_there() == claim.data)
            self.settle()
        except StorageError as error:
            log.warning("%s is left for the next command to remove: %s", self._staging, error)
        return is_done

    def _claim_file(self, claim: Claim) -> Location:
        return self._staging / f"{claim.old}.json"

    @contextlib.contextmanager
    def _undone_on_failure(self, claim: Claim) -> Iterator[None]:
        try:
            yield
        except StorageError as error:
            if self._withdraw(claim, error) == claim.old:
                raise

    def _withdraw(self, claim: Claim, error: StorageError) -> str:
        """Undo a swap that failed, unless the folder has moved on meanwhile. Returns the folder's state."""
        try:
            staged = self._staging / claim.stage / "new" / MANIFEST
            is_pending = self._is_pending(claim)
            if is_pending:
                staged.remove()
            if not is_pending or state_of(self._manifest()) == claim.new:
                return state_of(self._manifest())
            self._staging.remove_files(f"{claim.stage}/new/{name}" for name in claim.added + claim.replaced)
            if (claimed := self._claim_file(claim).read_if_there()) == claim.data:
                self._backwards(claim)
            self._drop(claim, claimed is not None and claim.data.startswith(claimed))
            return claim.old
        except StorageError:
            raise StorageError(f"{error}\nThe next command on {self._folder} will finish or undo the swap.") from None

    def _is_pending(self, claim: Claim) -> bool:
        """Whether the old manifest stands; or part of one, from a store that cannot write a file in one step."""
        manifest = self._manifest()
        if state_of(manifest) in (claim.old, claim.new) or manifest is None:
            return state_of(manifest) == claim.old
        with contextlib.suppress(ValueError):
            return not json.loads(manifest)
        return True

    def _backwards(self, claim: Claim) -> None:
        self._remove(claim.added)
        _put(self.to_folder(claim, "old"))

    def _remove(self, names: Collection[str]) -> None:
        parts = {name for name in names if name.startswith(f"{COUNTS}/")}
        for name in names:
            if name not in parts:
                (self._folder / name).remove()
        (self._folder / COUNTS).remove_files(name.partition("/")[2] for name in sorted(parts))

    def _drop(self, claim: Claim, holds_claim: bool) -> None:
        staged = [f"{claim.stage}/{name}" for name in (self._staging / claim.stage).files()]
        self._unstage([f"{claim.old}.json", *staged] if holds_claim else staged)

    def _unstage(self, names: Collection[str]) -> None:
        """Claims go first: one that outlived a part of its stage would be carried out with files missing."""
        self._staging.remove_files(name for name in names if "/" not in name)
        self._staging.remove_files(name for name in names if "/" in name)

    def settle(self) -> None:
        """Finish or undo a swap that was cut short, and remove what no swap can need any more."""
        staged = [name for name in self._staging.files() if _STAGED.fullmatch(whole_name(name))]
        for name in staged:
            if "/" not in name and (claim := self._read_claim(name)):
                self._carry_out(claim)
        if (staged or self.is_begun_by_1_0()) and (manifest := self._manifest()):
            self._sweep(state_of(manifest))
        self._staging.remove_empty_folders()

    def _read_claim(self, name: str) -> Claim | None:
        with contextlib.suppress(ValueError, TypeError):
            return Claim(*json.loads((self._staging / name).read_if_there() or b""))
        return None

    def _carry_out(self, claim: Claim) -> None:
        try:
            if self._is_pending(claim) and (self._staging / claim.stage / "new" / MANIFEST).entry():
                _put(self.to_folder(claim))
            elif self._is_pending(claim):
                self._backwards(claim)
                self._drop(claim, holds_claim=True)
        except StorageError:
            if self._is_pending(claim):  # else another has done it, and removed the stage
                raise
        if state_of(self._manifest()) == claim.new:
            ours = {*claim.added, *claim.replaced}
            self._remove([*claim.stale, *(name for name in self._names() - ours if whole_name(name) in ours)])

    def _sweep(self, state: str) -> None:
        """A stage for the present manifest may belong to a job that still runs; any other is of no more use."""
        names = {name: _STAGED.fullmatch(whole_name(name)) for name in self._staging.files()}
        spare = [name for name, found in names.items() if (found[1] != state if found else _STAGED_BY_1_0.match(name))]
        if state_of(self._manifest()) == state:
            self._unstage(spare)

    def is_begun_by_1_0(self) -> bool:
        """Release 1.0 wrote its files in place, and marked the folder until it had cleaned up."""
        return bool((self._staging / "started").entry())


def _put(puts: Puts, done: Collection[str] = ()) -> None:
    """Write files. Those by which tools take a folder for a model come last."""

    def put(file: Location) -> None:
        if isinstance(content := puts[file], Location):
            file.copy_from(content)
        else:
            file.write(content)

    last = [file for name in ("tokenizer.json", MANIFEST) for file in puts if file.name == name]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(put, [file for file in puts if file not in last and file.path not in done]))
    for file in last:
        put(file)
