"""Input from the tests' stand-in for Cloud Storage, which answers after 30 ms and shares this machine's cores."""

import os
import sys

from scripts.bench.base import SAME_WORK, TIMES, Bench, install
from scripts.bench.measure import in_turn, print_table, run
from tests.stores import ENVIRONMENT, gcs_process


class Remote(Bench):
    def remote(self) -> None:
        """10,000 small files, and the full corpus as Parquet, from a store and from the disk."""
        install(sys.executable, "gcsfs")
        os.environ.update(ENVIRONMENT)
        folders = {"small": self.corpora.slices(10_000, 11_000), "parquet": self.corpora.parquet()}
        titles, rows = {"small": "10,000 files of 11 kB", "parquet": "The full corpus as Parquet"}, []
        with gcs_process({f"corpus/{name}": folder for name, folder in folders.items()}, delay=0.03) as store:
            config, options = self.out / "store.toml", store.options["gs"].items()
            config.write_text("[storage_options.gs]\n" + "".join(f"{key} = '{value}'\n" for key, value in options))
            for name, folder in folders.items():
                remote = self._ours(f"gs://corpus/{name}", *SAME_WORK, "--config", config)
                store.reset()
                run(remote)
                requests = ", ".join(f"{count:,} {kind}" for kind, count in store.counts().most_common())
                sent = store.bytes_sent() / sum(file.stat().st_size for file in folder.rglob("*.*"))
                near, far = in_turn(
                    {"disk": self._ours(folder, *SAME_WORK), "store": remote}, lambda _: self.rounds
                ).values()
                times = f"{near.seconds:.1f}", f"{far.seconds / near.seconds:.2f}"
                rows.append([titles[name], *far.cells(), *times, requests, f"{sent:.2f}"])
        header = ["Input", *TIMES, "From disk", "Times that", "Requests", "Bytes fetched, times the files'"]
        print_table("From a store at 30 ms a request", header, rows)
