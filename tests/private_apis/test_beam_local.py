"""The private parts of Beam that `pipelines/steps/beam_internals.py` uses. If one fails here, adapt that module."""

import queue
import threading

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.worker import statesampler
from apache_beam.utils import thread_pool_executor

import pipelines
from pipelines.steps import beam_internals, graph
from tests.support import wait_until


def is_profiled():
    sampler = statesampler.get_current_tracker()
    assert sampler is not None, "Beam no longer gives a bundle's StateSampler through get_current_tracker()"
    return sampler.started and not sampler.finished


def test_a_bundles_profiler_can_be_stopped_and_counters_still_work():
    class Stopping(beam.DoFn):
        def start_bundle(self):
            assert is_profiled(), "Beam no longer starts the profiler's thread before start_bundle"
            beam_internals.stop_bundle_profiler()

        def process(self, element):
            assert not is_profiled(), "StateSampler.stop_if_still_running() no longer ends the profiler's thread"
            Metrics.counter("test", "elements").inc()

    # The second bundle reuses the stopped sampler.
    pipeline = beam.Pipeline(FnApiRunner(bundle_repeat=1), PipelineOptions([]))
    _ = pipeline | beam.Create([1, 2, 3]) | beam.ParDo(Stopping())
    counters = pipeline.run().metrics().query()["counters"]
    assert [counter.committed for counter in counters] == [3], "counters are lost once the profiler is stopped"


def test_a_local_job_stops_its_own_profilers_and_changes_no_others(corpus, tmp_path, monkeypatch):
    process = graph.Fused.process
    profiled = []

    def noting_process(step, group):
        profiled.append(is_profiled())
        return process(step, group)

    monkeypatch.setattr(graph.Fused, "process", noting_process)
    pipelines.count(corpus, output=tmp_path, quiet=True)
    assert set(profiled) == {False}
    assert statesampler.StateSampler("test", None).sampling_period_ms == statesampler.DEFAULT_SAMPLING_PERIOD_MS


def test_the_shared_thread_pool_lists_its_idle_threads_and_forgets_them_when_initialized_again():
    pool = type(thread_pool_executor.shared_unbounded_instance())()
    assert isinstance(getattr(pool, "_idle_worker_queue", None), queue.Queue), "the pool's idle threads have moved"
    first = pool.submit(threading.current_thread).result()
    wait_until(lambda: list(pool._idle_worker_queue.queue) == [first])
    pool.__init__()
    assert pool.submit(threading.current_thread).result() is not first, "__init__ no longer resets the pool"
