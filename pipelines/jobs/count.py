"""`count`: count the words of a corpus, and publish the word table."""

from typing import cast

from bpe.formats import reader_notes
from bpe.formats.folder import INPUTS
from bpe.storage import check_writable
from bpe.types import Json
from pipelines.corpus.preview import describe_plan
from pipelines.output.folder import OutputFolder
from pipelines.output.input_list import InputList
from pipelines.output.summary import Summary
from pipelines.results import CountResult
from pipelines.runners.runner import Job
from pipelines.runners.session import Session, start_session
from pipelines.spec.commands import CountOptions
from pipelines.spec.functions import public_function
from pipelines.spec.messages import storage_errors_as_bad_input
from pipelines.spec.resolver import Resolver, running_spec
from pipelines.spec.specs import CountSpec
from pipelines.steps.count import CountWords
from pipelines.steps.mix import MixSources
from pipelines.steps.publish import VerifyTable, publish
from pipelines.steps.sum import sum_words
from pipelines.work import keys


@public_function(CountOptions)
def count(options: CountOptions) -> CountResult:
    """Count a corpus, and write its word table to `output`. `train(counts=...)` learns a vocabulary from that.

    >>> count("corpus/", output="table/", quiet=True)["files"]
    4
    """
    with start_session(running_spec(options)) as session:
        spec = Resolver(options, session.remarks).count()
        return cast(CountResult, _run(spec, session))


def _run(spec: CountSpec, session: Session) -> Json:
    table = spec.table
    output = OutputFolder(spec.output.location, spec.output.overwrite)
    listings = session.list_files(spec.corpus)
    inputs = InputList.of(listings)
    work = spec.output.work_folder(keys.job_key(str(output.location), table.settings, inputs.summary.sha256))

    with storage_errors_as_bad_input():
        if not session.running.dry_run:
            if manifest := output.finish_killed_job(work):
                return session.conclude(Summary.of(output.location, manifest).to_json())
            output.check()
            check_writable(work.root)
        session.remarks.warn(*table.warnings, *reader_notes.of_folder(table.start.value, output.location))
        session.remarks.note(*table.notes)

    plan = session.plan(spec.corpus, listings, table.word_rules)
    summary = Summary.of_nothing(output.location).to_json()
    if session.running.dry_run:
        return summary | describe_plan(listings, plan.shards, table.word_rules, sample=True)

    on_workers = session.coordinator(plan, max_table_size=None).needs_workers
    steps = (
        CountWords(plan.sources, table.word_rules, plan.fair_share)
        | sum_words(plan.summing)
        | MixSources(table.manifest(inputs.summary), {source.name: 0 for source in plan.sources}, inputs.checksum)
        | VerifyTable().steps(on_workers)
        | publish(output, on_workers)
    )
    with output.noting_old_output_on_error():
        return summary | session.run(Job("count", steps, plan.shards, work), {INPUTS: inputs.parquet})
