"""Count in a process that has imported Beam and loaded its kernels: `counting.py TIMES OPTIONS_AS_JSON`.

It says "ready", waits for a line, counts so many times, and prints the summaries.
"""

import json
import sys
import tempfile

import pipelines
from pipelines.cli import tune_process

if __name__ == "__main__":
    tune_process()
    times, options = int(sys.argv[1]), json.loads(sys.argv[2]) | {"quiet": True, "overwrite": True}
    with tempfile.TemporaryDirectory() as folder:
        pipelines.count(**options | {"include": ["cjk/part-000.*"]}, output=folder)
        print("ready", flush=True)
        sys.stdin.readline()
        print(json.dumps([pipelines.count(**options, output=folder) for _ in range(times)]))
