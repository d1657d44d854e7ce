"""The steps that write an output and end a job."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bpe.errors import BpeError, StorageError
from bpe.formats.manifest import Record
from pipelines.output.folder import OutputFolder
from pipelines.output.summary import Summary
from pipelines.steps.chain import Run, Step
from pipelines.steps.messages import Draft
from pipelines.work.files import write_record
from pipelines.work.folder import RESULT


@dataclass(frozen=True)
class Publish(Step[Draft, Summary]):
    output: OutputFolder

    def __call__(self, messages: Iterable[Draft], run: Run) -> Iterator[Summary]:
        (draft,) = messages
        for name in draft.unchecked:
            draft.copies[name].read()
        run.progress.advance("publish", 0)
        run.progress.commit()
        yield Summary.of(self.output.location, self.output.publish(draft.manifest, {**draft.files, **draft.copies}))

    def outcome(self, run: Run) -> Summary | None:
        manifest = self.output.manifest_of(run.work.run)
        return Summary.of(self.output.location, manifest) if manifest else None


class Report(Step[Record, Record]):
    """Leaves the job's result for the launcher, which tidies up."""

    def __call__(self, messages: Iterable[Record], run: Run) -> Iterator[Record]:
        for result in messages:
            write_record(run.work.file(RESULT), result.to_json())
            yield result


class Finish(Step[Summary, Summary]):
    """Ends a job that no launcher waits for. Behind a shuffle, it runs only once the coordinator is done for good."""

    label = "Finish"
    shuffled = True

    def __call__(self, messages: Iterable[Summary], run: Run) -> Iterator[Summary]:
        (summary,) = messages
        with contextlib.suppress(StorageError):  # the output is published, so this is not worth failing for
            run.work.tidy()
        if summary.failed_checks:  # only the job's failure can tell anyone
            raise BpeError(f"version {summary.version} failed its checks: {'; '.join(summary.failed_checks)}")
        yield summary
