"""The steps that write an output and end a job."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bpe.errors import BpeError, StorageError
from bpe.formats.folder import COUNTS
from bpe.formats.manifest import Manifest, Record
from bpe.storage import Location, Publisher
from pipelines.output.folder import Files, OutputFolder
from pipelines.output.summary import Summary
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.messages import Draft
from pipelines.steps.spread import Spread
from pipelines.work.files import WorkFile, write_record
from pipelines.work.folder import RESULT


def publish(output: OutputFolder, on_workers: bool) -> Steps[Draft, Summary]:
    """Return the steps that publish a draft. With `on_workers`, the workers copy the word table to the stage."""
    return _Begin(output) | _StageTable().steps(on_workers) | _Commit(output)


class _Publishing(NamedTuple):
    manifest: Manifest
    files: Files
    publisher: Publisher
    staged: frozenset[str] = frozenset()  # the names of the files that workers have copied to the stage


class _Copy(NamedTuple):
    name: str
    source: Location
    target: Location


class VerifyTable(Spread[Draft, WorkFile, None, Draft]):
    """Verifies the word table's checksums, in a job that has no other reason to read the table again."""

    label = "Verify"
    progress_label = "verify"

    def tasks(self, message: Draft, run: Run) -> list[WorkFile]:
        return message.table_files(run.work)

    def do(self, task: WorkFile, run: Run) -> None:
        task.read()

    def finish(self, message: Draft, results: list[None], run: Run) -> Draft:
        return message.with_table_checked()


@dataclass(frozen=True)
class _Begin(Step[Draft, _Publishing]):
    """Verifies the work files that nothing has read yet. After this step the job can no longer be stopped."""

    output: OutputFolder

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[_Publishing]:
        (draft,) = messages
        for name in draft.unchecked:
            draft.copies[name].read()
        run.progress.advance("publish", 0)
        run.progress.commit()
        files: Files = {**draft.files, **draft.copies}
        yield _Publishing(draft.manifest, files, Publisher(self.output.location))


class _StageTable(Spread[_Publishing, _Copy, str | None, _Publishing]):
    """Copies the word table to the stage. A copy that fails here is left to the commit, which reports the error."""

    label = "Stage"
    progress_label = "publish"
    threads = 16

    def tasks(self, message: _Publishing, run: Run) -> list[_Copy]:
        return [
            _Copy(name, file.location, message.publisher.staged(name).file)
            for name, file in message.files.items()
            if isinstance(file, WorkFile) and name.startswith(f"{COUNTS}/")
        ]

    def do(self, task: _Copy, run: Run) -> str | None:
        with contextlib.suppress(StorageError):
            task.target.copy_from(task.source)
            return task.name
        return None

    def finish(self, message: _Publishing, results: list[str | None], run: Run) -> _Publishing:
        return message._replace(staged=frozenset(filter(None, results)))


@dataclass(frozen=True)
class _Commit(Step[_Publishing, Summary]):
    output: OutputFolder

    def __call__(self, messages: Iterable[_Publishing], run: Run) -> Iterator[Summary]:
        (message,) = messages
        manifest = self.output.publish(message.manifest, message.files, message.publisher, message.staged)
        yield Summary.of(self.output.location, manifest)

    def outcome(self, run: Run) -> Summary | None:
        return published(self.output, run)


def published(output: OutputFolder, run: Run) -> Summary | None:
    """Return the summary, if this run has written the output."""
    manifest = output.manifest_of(run.work.run)
    return Summary.of(output.location, manifest) if manifest else None


class WriteResult(Step[Record, Record]):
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
