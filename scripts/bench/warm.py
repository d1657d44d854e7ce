"""Run a job in a process that has imported Beam and loaded its kernels: `warm.py JOB TIMES OPTIONS_AS_JSON`.

It says "ready", waits for a line, runs the job so many times, and prints the summaries.
"""

import json
import sys
import tempfile

import pipelines
from pipelines.cli.startup import tune_process

if __name__ == "__main__":
    tune_process()
    job, times = getattr(pipelines, sys.argv[1]), int(sys.argv[2])
    options = json.loads(sys.argv[3]) | {"quiet": True, "overwrite": True}
    with tempfile.TemporaryDirectory() as folder:
        job(**options | {"include": ["cjk/part-000.*"]}, output=folder)
        print("ready", flush=True)
        sys.stdin.readline()
        print(json.dumps([job(**options, output=folder) for _ in range(times)]))
