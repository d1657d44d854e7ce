"""The `bpe` command, noting what the coordinator's steps read and copy: `coordinator.py NOTES_FILE ARGUMENT...`.

A local run does one group of steps at a time, so whatever is read meanwhile is that group's.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from bpe.storage import Location
from pipelines.cli import main
from pipelines.steps import graph

noted: Counter[str] = Counter()
place = ["launcher"]
process, read, copy_from = graph.Fused.process, Location.read, Location.copy_from


def noting_process(step: Any, group: Any) -> Any:
    is_spread = any(
        one.label.startswith(("Count", "Sum", "Measure", "Sample", "Stage", "Move")) for one in step._steps[:1]
    )
    place[0] = "workers" if is_spread else "coordinator"
    results = process(step, group)
    notes.write_text(json.dumps(noted))
    return results


def noting_read(file: Location, *arguments: Any, **options: Any) -> bytes:
    data = read(file, *arguments, **options)
    noted[f"{place[0]} read"] += len(data)
    return data


def noting_copy(file: Location, source: Location) -> None:
    noted[f"{place[0]} copied"] += Path(source.path).stat().st_size if file.parent.name == "counts" else 0
    copy_from(file, source)


if __name__ == "__main__":
    notes = Path(sys.argv.pop(1))
    graph.Fused.process, Location.read, Location.copy_from = noting_process, noting_read, noting_copy  # type: ignore[assignment,method-assign]
    main()
