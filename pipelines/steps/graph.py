"""A chain of steps as a Beam graph, the same on every runner.

The graph does not branch, because Dask's runner runs only the last leaf. An element is
`(key, (run, message))`: the run's name travels with the messages, so that it need not be fixed in the graph.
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
from pipelines.steps.chain import Run, Step, Steps
from pipelines.steps.tickets import Ticket
from pipelines.work.pickling import Shared
from pipelines.work.progress import Failure

METRICS_NAMESPACE = "beam-bpe"
GATHERED = 0  # the key that brings all messages to one step


def shards(pipeline: beam.Pipeline, tickets: list[Ticket], run: Run) -> beam.PCollection:
    """A local run's threads take the shards by themselves. Elsewhere, a shuffle deals them out."""
    groups = [(ticket.number, [(run.work.run, ticket)]) for ticket in tickets]
    return pipeline | "Shards" >> beam.Create(groups, reshuffle=not run.threads).with_output_types(Any)


def apply(elements: beam.PCollection, chain: Steps[Any, Any], run: Run, memory: int | None) -> beam.PCollection:
    """Add the steps to a graph. `memory` is what to ask for where a step needs much."""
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
    for name, amount in counters.items():
        Metrics.counter(METRICS_NAMESPACE, name).inc(amount)


class _SharedSteps(Shared, list[Step[Any, Any]]):
    """Spares a local run the copying of sources and vocabularies."""


@beam.typehints.with_output_types(tuple[int, Any])
class Fused(beam.DoFn):
    """Runs steps in turn on a group of messages, and lets an error reach the user as its own message."""

    def __init__(self, steps: Sequence[Step[Any, Any]], later: Sequence[Step[Any, Any]], run: Run) -> None:
        super().__init__()
        held = _SharedSteps if run.threads else list
        self._steps = held(steps)
        self._later = held(later)
        self._run = run
        self.spreads = steps[-1].spreads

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
            gc.collect()  # what the step held, before a retry takes as much again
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
