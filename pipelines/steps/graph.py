"""Turn a chain of steps into a Beam graph, which is the same on every runner.

The graph does not branch, because Dask's runner runs only the last leaf. An element is `(key, (run, message))`.
The run's name travels with the messages, so that one graph can be launched many times.
"""

import contextlib
import gc
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from bpe.errors import BpeError
from pipelines.steps import beam_internals
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.tickets import Ticket
from pipelines.work.pickling import Shared
from pipelines.work.progress import Failure

METRICS_NAMESPACE = "beam-bpe"
GATHERED = 0  # the key that brings all messages to one step

beam_internals.make_thread_pool_fork_safe()


def shards(pipeline: beam.Pipeline, tickets: list[Ticket], run: Run) -> beam.PCollection:
    """Start a graph with one element for each shard. Except in a local run, a shuffle deals them to the workers."""
    groups = [(ticket.number, [(run.work.run, ticket)]) for ticket in tickets]
    return pipeline | "Shards" >> beam.Create(groups, reshuffle=not run.threads).with_output_types(Any)


def apply(elements: beam.PCollection, chain: Steps[Any, Any], run: Run, memory: int | None) -> beam.PCollection:
    """Add a chain of steps to a graph. `memory` is the number of bytes to request for steps that need much."""
    steps = chain.steps
    starts = [number for number, step in enumerate(steps) if step.shuffled or not number]
    for start, stop in itertools.pairwise([*starts, len(steps)]):
        label = next(step.label for step in steps[start:stop] if step.label)
        if steps[start].shuffled:
            elements = elements | f"Shuffle for {label.lower()}" >> beam.GroupByKey()
        is_large = memory and any(step.needs_memory for step in steps[start:stop])
        publishers = [step for step in steps[stop:] if type(step).outcome is not Step.outcome]
        fused = beam.ParDo(Fused(steps[start:stop], publishers[:1], run))
        elements = elements | label >> (fused.with_resource_hints(min_ram=f"{memory}B") if is_large else fused)
    return elements


def count(counters: Mapping[str, int]) -> None:
    """Add these amounts to Beam's counters."""
    for name, amount in counters.items():
        Metrics.counter(METRICS_NAMESPACE, name).inc(amount)


class _SharedSteps(Shared, list[Step[Any, Any]]):
    """Steps that are not copied when Beam pickles them. A local run thus copies no sources or vocabularies."""


@beam.typehints.with_output_types(tuple[int, Any])
class Fused(beam.DoFn):
    """Runs consecutive steps on one group of messages, and reports an error to the launcher in its own words.

    `later` holds the job's publishing step, whose `outcome` tells whether the job has finished already.
    """

    def __init__(self, steps: Sequence[Step[Any, Any]], later: Sequence[Step[Any, Any]], run: Run) -> None:
        super().__init__()
        container = _SharedSteps if run.threads else list
        self._steps = container(steps)
        self._later = container(later)
        self._run = run
        self.spreads = steps[-1].spreads

    def start_bundle(self) -> None:
        if self._run.threads:
            beam_internals.stop_bundle_profiler()

    def process(self, group: Any) -> list[Any]:
        names, messages = zip(*group[1], strict=True)
        run = self._run._replace(work=replace(self._run.work, run=min(names)))
        try:
            if len(set(names)) > 1:
                run.work.join(set(names))
            results = list(self._results(messages, run))
        except Exception as error:
            failure = Failure.of(error)
        else:
            count(self._steps[-1].counters(results))
            keys = itertools.count() if self.spreads else itertools.repeat(GATHERED)
            return [(key, (run.work.run, result)) for key, result in zip(keys, results, strict=False)]
        if not failure.is_lasting:
            gc.collect()  # free what the step held, before a retry allocates as much again
        with contextlib.suppress(BpeError):
            if any(step.outcome(run) for step in self._later):
                return []  # a late repeat of a step, whose files the finished job has tidied away
        run.progress.fail(failure)
        raise BpeError(failure.message)

    def _results(self, messages: Iterable[Any], run: Run) -> Iterable[Any]:
        for step in self._steps:
            # Steps are lazy, so those before one with an outcome never start.
            messages = [outcome] if (outcome := step.outcome(run)) else step(messages, run)
        return messages
