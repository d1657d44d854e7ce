"""Serve Cloud Storage's JSON API on loopback until killed. The first line of output is the address."""

import argparse
from pathlib import Path

from tests.stores.gcs import GcsStore

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mount", action="append", default=[], metavar="BUCKET/PATH=FOLDER")
    parser.add_argument("--bucket", action="append", default=[], help="an empty bucket")
    parser.add_argument("--delay", type=float, default=0.0, help="seconds before each answer")
    parser.add_argument("--port", type=int, default=0)
    arguments = parser.parse_args()
    store = GcsStore(arguments.delay, arguments.port)
    for bucket in arguments.bucket:
        store.make_bucket(bucket)
    for path, _, folder in (mount.partition("=") for mount in arguments.mount):
        store.mount(path, Path(folder))
    print(store.url, flush=True)
    store.serve_forever()
