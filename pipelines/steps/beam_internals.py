"""Two workarounds that need private APIs of Beam. tests/private_apis/test_beam_local.py checks what they assume."""

import os

from apache_beam.runners.worker import statesampler
from apache_beam.utils import thread_pool_executor


def stop_bundle_profiler() -> None:
    """Stop the thread that times the current bundle. Other bundles, and other pipelines, are not affected.

    The thread sleeps for up to 200 ms at a time, and the end of a bundle waits for it to wake. At the start of a
    bundle it sleeps for only 2 ms. A local run never shows the timings.
    """
    sampler = statesampler.get_current_tracker()
    if sampler is not None:
        sampler.stop_if_still_running()
        statesampler.set_current_tracker(sampler)  # stopping has unset it, and Beam's counters need it


def make_thread_pool_fork_safe() -> None:
    """Keep Beam's shared thread pool working in forked children.

    A child inherits the pool's list of idle threads, but not the threads. A bundle handed to one would never run.
    """
    idle_threads = list(thread_pool_executor.shared_unbounded_instance()._idle_worker_queue.queue)
    if not all(thread.is_alive() for thread in idle_threads):  # this process is such a child already
        _reset_thread_pool()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_reset_thread_pool)


def _reset_thread_pool() -> None:
    thread_pool_executor.shared_unbounded_instance().__init__()
