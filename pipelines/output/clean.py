"""Remove stored counts that no kept version needs. Versions themselves are never touched."""

import json

from bpe.errors import InputError
from bpe.formats.folder import FinishedOutput
from bpe.types import Json
from pipelines.output.history import History
from pipelines.work import keys
from pipelines.work.folder import WorkFolder

SHARDS = "shards.json"  # in a version: the keys of the counts that it was made from


def clean(history: History, work: WorkFolder, keep: int, dry_run: bool) -> Json:
    """Keep the counts of the latest version and of the `keep` newest.

    A run under way may lose counts that it has made; it notices, and makes them again.
    """
    manifests = {name: found for name in history.names() if (found := history.manifest(name))}
    if not manifests:
        raise InputError(f"{history.root} has no versions; bpe retrain makes them")
    kept = sorted({history.latest().version, *list(manifests)[::-1][:keep]} & manifests.keys())
    lists = (FinishedOutput(history.folder(name), manifests[name]).read(SHARDS) for name in kept)
    sizes = work.clean(
        {key for listed in lists for key in json.loads(listed)}, keys.history_key(str(history.root)), dry_run
    )
    return {
        "kept_versions": kept,
        "files_removed": len(sizes),
        "bytes_freed": sum(sizes.values()),
        "files": sorted(sizes),
        "dry_run": dry_run,
    }
