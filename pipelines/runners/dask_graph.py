"""Beam's Dask runner, with a shuffle that suits our graph.

Dask would shuffle from every partition to every other, in tens of thousands of tasks, nearly all empty. Our
messages are small, and each shuffle gathers them for one step or spreads what one step has made. So they are grouped
in a single task, and divided again only where they spread.
"""

from typing import Any

import apache_beam as beam
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.dask import dask_runner
from apache_beam.runners.dask.transform_evaluator import TRANSLATIONS, GroupByKey

from pipelines.steps.graph import Fused


class GatheringDaskRunner(dask_runner.DaskRunner):
    def __init__(self, width: int) -> None:
        """`width` is into how many tasks to divide messages that spread."""
        super().__init__()
        self._width = width

    def to_dask_bag_visitor(self, *arguments: Any) -> PipelineVisitor:
        return _Visitor(super().to_dask_bag_visitor(*arguments), self._width)


class _Visitor(PipelineVisitor):
    """Lets Beam's own visitor turn each transform into a bag, and sets the partitions around a shuffle."""

    def __init__(self, beams: Any, width: int) -> None:
        self._beams = beams
        self._width = width
        self._spreads = False
        self.bags = beams.bags

    def visit_transform(self, node: AppliedPTransform) -> None:
        is_shuffle = TRANSLATIONS.get(type(node.transform)) is GroupByKey
        if is_shuffle:
            producer = node.inputs[0].producer
            self.bags[producer] = self.bags[producer].repartition(npartitions=1)
        self._beams.visit_transform(node)
        if is_shuffle and self._spreads:
            self.bags[node] = self.bags[node].repartition(npartitions=self._width)
        if isinstance(node.transform, beam.ParDo) and isinstance(node.transform.fn, Fused):
            self._spreads = node.transform.fn.spreads
