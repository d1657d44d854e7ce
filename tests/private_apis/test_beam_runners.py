"""The internals of Beam that pipelines/runners/ relies on for Dask, Dataflow and notebooks.

If a test here fails after an upgrade, change the module that its docstring names before raising the version bound.
"""

import dataclasses
import importlib
import inspect

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask import dask_runner
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.runners.dask.transform_evaluator import TRANSLATIONS, GroupByKey
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.runners.dataflow.internal import apiclient

from pipelines.runners import launch


@pytest.mark.parametrize(
    ("module", "name", "caller"),
    [
        ("apache_beam.pipeline", "alter_label_if_ipython", beam.Pipeline),
        ("apache_beam.runners.dask.dask_runner", "is_in_notebook", dask_runner.DaskRunner),
    ],
)
def test_beam_calls_the_notebook_hooks_that_we_replace(module, name, caller):
    """launch.py would silently skip a hook that has moved, and jobs would then fail only in notebooks."""
    assert f"{name}(" in inspect.getsource(caller), f"{caller.__name__} no longer calls {name}"
    module = importlib.import_module(module)
    original = getattr(module, name)
    with launch._as_outside_notebooks():
        assert getattr(module, name) is not original
    assert getattr(module, name) is original


def test_the_dask_runner_connects_a_client_and_then_asks_for_a_visitor(monkeypatch):
    """dask_graph.py overrides `to_dask_bag_visitor`, passes its arguments on by position, and finds the client then."""
    events = []

    class Runner(dask_runner.DaskRunner):
        def to_dask_bag_visitor(self, *arguments):
            events.append("visitor")
            raise InterruptedError

    monkeypatch.setattr("dask.distributed.Client", lambda **options: events.append(options))
    options = PipelineOptions(["--dask_client_address=tcp://127.0.0.1:1", "--dask_partition_size=1"])
    with pytest.raises(InterruptedError):
        Runner().run_pipeline(beam.Pipeline(Runner(), options), options)
    assert events == [{"address": "tcp://127.0.0.1:1"}, "visitor"]


def test_the_dask_visitor_keeps_a_bag_for_each_transform():
    """dask_graph.py finds shuffles in `TRANSLATIONS`, and repartitions the visitor's `bags` around them."""
    pipeline = beam.Pipeline(dask_runner.DaskRunner(), PipelineOptions([]))
    _ = pipeline | beam.Create([(0, "a"), (0, "b")]) | beam.GroupByKey()
    pipeline.replace_all(dask_overrides())
    visitor = dask_runner.DaskRunner.to_dask_bag_visitor()
    pipeline.visit(visitor)
    shuffles = [node for node in visitor.bags if TRANSLATIONS.get(type(node.transform)) is GroupByKey]
    assert len(shuffles) == 1, "a GroupByKey is no longer translated to one GroupByKey operation"
    assert visitor.bags[shuffles[0].inputs[0].producer].repartition(npartitions=1).npartitions == 1


def test_the_dask_result_has_the_client_and_the_futures():
    """dask.py waits for the futures, and closes the client."""
    assert {"client", "futures"} <= {field.name for field in dataclasses.fields(dask_runner.DaskRunnerResult)}


def test_the_dataflow_runner_keeps_a_client_that_lists_messages():
    """dataflow.py reads a job's warnings and errors through the runner's `dataflow_client`."""
    source = inspect.getsource(dataflow_runner.DataflowRunner.run_pipeline)
    assert "self.dataflow_client = apiclient.DataflowApplicationClient(" in source
    signature = inspect.signature(apiclient.DataflowApplicationClient.list_messages)
    signature.bind("self", "job", start_time=None, page_token=None, minimum_importance="JOB_MESSAGE_WARNING")
    assert callable(dataflow_runner.DataflowPipelineResult.job_id)


def test_beam_words_a_refusal_of_options_as_we_expect():
    """dataflow.py tells bad options from other errors by their message, and shows what follows its first line."""
    flags = ["--project=a-project", "--region=us-central1", "--no_auth", "--dry_run=True", "--job_name=No_Good"]
    flags += ["--temp_location=gs://a-bucket/folder", "--staging_location=gs://a-bucket/folder"]  # unread in a dry run
    with pytest.raises(ValueError, match=r"(?s)validations errors[^\n]*\n.*job_name"):
        beam.Pipeline(dataflow_runner.DataflowRunner(), PipelineOptions(flags))
