"""Beam's Dask runner, with a shuffle that suits our graph.

Dask would shuffle from every partition to every other, in tens of thousands of tasks, nearly all empty. Our
messages are small, and each shuffle either gathers them for one step or spreads one step's messages over the workers.
So this runner groups the messages in a single task, and partitions them again only where they spread.

This module relies on Beam's internals, which tests/private_apis/test_beam_runners.py checks.
"""

from typing import Any

import apache_beam as beam
import distributed
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.dask import dask_runner
from apache_beam.runners.dask.transform_evaluator import TRANSLATIONS, GroupByKey

from pipelines.steps.graph import Fused


class GatheringDaskRunner(dask_runner.DaskRunner):
    """Beam's Dask runner, which divides the messages that spread among `partitions` tasks."""

    def __init__(self, partitions: int) -> None:
        super().__init__()
        self._partitions = partitions
        self._client: Any = None

    def run_pipeline(self, pipeline: Any, options: Any) -> Any:
        """Submit the graph. If that fails, close the client, which Beam would leave open."""
        try:
            return super().run_pipeline(pipeline, options)
        except BaseException:
            if self._client:
                self._client.close()
            raise

    def to_dask_bag_visitor(self, *arguments: Any) -> PipelineVisitor:
        self._client = distributed.default_client()  # Beam has just connected it, and keeps it in a local variable
        return _Visitor(super().to_dask_bag_visitor(*arguments), self._partitions)


class _Visitor(PipelineVisitor):
    """Lets Beam's own visitor turn each transform into a bag, and sets the partitions around a shuffle."""

    def __init__(self, beam_visitor: Any, partitions: int) -> None:
        self._beam_visitor = beam_visitor
        self._partitions = partitions
        self._spreads = False
        self.bags = beam_visitor.bags

    def visit_transform(self, node: AppliedPTransform) -> None:
        is_shuffle = TRANSLATIONS.get(type(node.transform)) is GroupByKey
        if is_shuffle:
            producer = node.inputs[0].producer
            self.bags[producer] = self.bags[producer].repartition(npartitions=1)
        self._beam_visitor.visit_transform(node)
        if is_shuffle and self._spreads:
            self.bags[node] = self.bags[node].repartition(npartitions=self._partitions)
        if isinstance(node.transform, beam.ParDo) and isinstance(node.transform.fn, Fused):
            self._spreads = node.transform.fn.spreads
