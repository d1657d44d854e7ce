"""The goal of `retrain`: a checked version. All of it is in the graph, for launchers that cannot wait."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from bpe.errors import InputError
from bpe.judging.diff import diff_models
from bpe.judging.usage import figures
from bpe.model.stored import Model
from bpe.model.vocabulary import Vocabulary
from bpe.words.table import WordTable
from pipelines.coordinator import publish
from pipelines.coordinator.goal import OutputGoal, Product, summary_of, why_empty
from pipelines.releases.checks import Checks, usage_on
from pipelines.releases.history import History
from pipelines.stages.job import Goal, Job, Json, Summed
from pipelines.stages.monitor import Monitor

DIFF = "diff.json"
SHARDS = "shards.json"
_TOKEN_LISTS = ("added", "removed", "moved")


@dataclass(frozen=True)
class ReleaseGoal(Goal):
    candidate: OutputGoal  # its output is the version's folder
    history: History
    checks: Checks
    release: Json  # what the launcher knows: version, parent, fingerprints, input_changes
    moves_seen: int
    as_of: float

    def encode_part(self, tables: Iterable[tuple[str, WordTable]]) -> memoryview:
        return self.candidate.encode_part(tables)

    def tidy(self, *, succeeded: bool) -> None:
        self.candidate.tidy(succeeded=succeeded)
        self.candidate.output.remove_if_empty()

    def finished(self, job: Job) -> Json | None:
        manifest = publish.manifest_of_run(self.candidate.output, job.run)
        if manifest and self.history.has_published(self.release["version"]):
            return release_summary(self.history, manifest, "published")
        return (
            release_summary(self.history, manifest, "rejected")
            if manifest and manifest["release"]["failed_checks"]
            else None
        )

    def finish(self, job: Job, summed: Summed, monitor: Monitor) -> Json:
        if not summed.parts and not self.release["parent"]:
            raise InputError(why_empty(summed))
        manifest = publish.manifest_of_run(self.candidate.output, job.run)  # from an attempt that then died
        if not manifest:
            product = self.candidate.make(job, summed, monitor)
            manifest = product.manifest | {"release": self.release | self._review(product)}
            product.files[SHARDS] = json.dumps(sorted(set(summed.counted.shards.values()))).encode()
            monitor.advance("publish", 0)
            publish.publish(self.candidate.output, product.files, manifest, overwrite=False)
        if manifest["release"]["failed_checks"]:
            return release_summary(self.history, manifest, "rejected")
        moved = self.history.advance(self.release["version"], self.release["fingerprint"], self.moves_seen, self.as_of)
        return release_summary(self.history, manifest, "published" if moved else "superseded")

    def _review(self, product: Product) -> Json:
        """Compare the candidate with its parent and run the checks. Adds the diff to its files."""
        tokenizer_json = product.files["tokenizer.json"]
        assert product.vocabulary and isinstance(tokenizer_json, bytes)
        parent = self.history.model(self.release["parent"]) if self.release["parent"] else None
        heldout = self._heldout(product.vocabulary, parent)
        before = parent.manifest["statistics"]["sources"] if parent else {}
        failed = [
            *self.checks.round_trip(tokenizer_json),
            *self.checks.compression(heldout),
            *self.checks.sizes(product.manifest["statistics"]["sources"], before),
        ]
        brief = None
        if parent:
            diff = diff_models(parent, Model(product.vocabulary, self.candidate.output, product.manifest))
            product.files[DIFF] = json.dumps(diff).encode()
            brief = diff | {name: len(diff[name]) for name in _TOKEN_LISTS}
        return {"heldout": heldout, "diff": brief, "failed_checks": failed}

    def _heldout(self, vocabulary: Vocabulary, parent: Model | None) -> Json:
        """The parent is measured anew, because the held-out text may have changed."""
        heldout = {}
        for listing in self.checks.heldout:
            usage = usage_on(listing, vocabulary)
            if not usage.tokens:
                raise InputError(f"the held-out files of the source {listing.source.name!r} have no text")
            change = usage.tokens / usage_on(listing, parent.vocabulary).tokens - 1 if parent else None
            heldout[listing.source.name] = figures(vocabulary, usage) | {"tokens_change": change}
        return heldout


def release_summary(history: History, manifest: Json, status: str) -> Json:
    release = {key: value for key, value in manifest["release"].items() if not key.endswith("fingerprint")}
    return summary_of(history.root, manifest) | release | {"status": status, "latest": history.latest()["version"]}
