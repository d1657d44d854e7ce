"""The steps that write an output and end a job."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bpe.errors import BpeError, StorageError
from bpe.formats.folder import COUNTS
from bpe.formats.manifest import Manifest, Record
from bpe.storage import Location
from pipelines.output.folder import Change, Files, OutputFolder
from pipelines.output.summary import Summary
from pipelines.output.swap import Puts, Swap
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.messages import Draft
from pipelines.steps.spread import Spread
from pipelines.work.files import WorkFile, write_record
from pipelines.work.folder import RESULT


def publish(output: OutputFolder, on_workers: bool) -> Steps[Draft, Summary]:
    """With `on_workers`, they copy the word table, to the stage and from there, and the coordinator does the rest."""
    copying = _StageTable(output).steps(on_workers) | _MoveTable(output).steps(on_workers)
    return _Begin(output) | copying | _Complete(output)


class _Publishing(NamedTuple):
    manifest: Manifest
    files: Files
    change: Change
    done: frozenset[str] = frozenset()  # the paths that workers have written
    holds: bool = False  # whether the claim does


class CheckParts(Spread[Draft, WorkFile, None, Draft]):
    """For a job that has no other reason to read its word table again."""

    label = "Verify"
    stage = "verify"

    def tasks(self, message: Draft, run: Run) -> list[WorkFile]:
        return message.table_files(run.work)

    def do(self, task: WorkFile, run: Run) -> None:
        task.read()

    def finish(self, message: Draft, results: list[None], run: Run) -> Draft:
        return message.with_table_checked()


@dataclass(frozen=True)
class _Begin(Step[Draft, _Publishing]):
    output: OutputFolder

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[_Publishing]:
        (draft,) = messages
        for name in draft.unchecked:
            draft.copies[name].read()
        run.progress.advance("publish", 0)
        run.progress.commit()
        files: Files = {**draft.files, **draft.copies}
        yield _Publishing(draft.manifest, files, self.output.change(draft.manifest, files))


@dataclass(frozen=True)
class _Copy(Spread[_Publishing, tuple[Location, Location], str, _Publishing]):
    """A copy that fails here is left to the coordinator, which can undo the swap if it fails there too."""

    output: OutputFolder

    stage = "publish"
    threads = 16

    def _of_table(self, puts: Puts) -> list[tuple[Location, Location]]:
        copies = ((target, source) for target, source in puts.items() if isinstance(source, Location))
        return [copy for copy in copies if copy[0].parent.name == COUNTS and copy[0].name.startswith("part-")]

    def do(self, task: tuple[Location, Location], run: Run) -> str:
        with contextlib.suppress(StorageError):
            task[0].copy_from(task[1])
            return task[0].path
        return ""


class _StageTable(_Copy):
    label = "Stage"

    def tasks(self, message: _Publishing, run: Run) -> list[tuple[Location, Location]]:
        _, claim, contents = message.change
        return self._of_table(Swap(self.output.location).to_stage(claim, contents)) if claim else []

    def finish(self, message: _Publishing, results: list[str], run: Run) -> _Publishing:
        _, claim, contents = message.change
        return message._replace(holds=bool(claim and Swap(self.output.location).stake(claim, contents, {*results})))


class _MoveTable(_Copy):
    label = "Move"

    def tasks(self, message: _Publishing, run: Run) -> list[tuple[Location, Location]]:
        claim = message.change.claim
        return self._of_table(Swap(self.output.location).to_folder(claim)) if claim and message.holds else []

    def finish(self, message: _Publishing, results: list[str], run: Run) -> _Publishing:
        return message._replace(done=frozenset(results))


@dataclass(frozen=True)
class _Complete(Step[_Publishing, Summary]):
    output: OutputFolder

    def __call__(self, messages: Iterable[_Publishing], run: Run) -> Iterator[Summary]:
        (message,) = messages
        manifest, claim, _ = message.change
        if claim and not Swap(self.output.location).complete(claim, message.holds, message.done):
            manifest = self.output.publish(message.manifest, message.files)  # another writer came first
        yield Summary.of(self.output.location, manifest)

    def outcome(self, run: Run) -> Summary | None:
        return published(self.output, run)


def published(output: OutputFolder, run: Run) -> Summary | None:
    """The summary, if this run has written the output."""
    manifest = output.manifest_of(run.work.run)
    return Summary.of(output.location, manifest) if manifest else None


class Report(Step[Record, Record]):
    """Leaves the job's result for the launcher, which tidies up."""

    def __call__(self, messages: Iterable[Record], run: Run) -> Iterator[Record]:
        for result in messages:
            write_record(run.work.file(RESULT), result.to_json())
            yield result


class Finish(Step[Record, Record]):
    """Ends a job that no launcher waits for. Behind a shuffle, it runs only once the coordinator is done for good."""

    label = "Finish"
    shuffled = True

    def __call__(self, messages: Iterable[Record], run: Run) -> Iterator[Record]:
        (summary,) = messages
        with contextlib.suppress(StorageError):  # the output is published, so this is not worth failing for
            run.work.tidy()
        if isinstance(summary, Summary) and summary.failed_checks:  # only the job's failure can tell anyone
            raise BpeError(f"version {summary.version} failed its checks: {'; '.join(summary.failed_checks)}")
        yield summary
