"""How shards reach the counting steps."""

import itertools
import json
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bpe.errors import InputError, NotFound
from pipelines.corpus.plan import Shard
from pipelines.corpus.source import InputFile, Piece
from pipelines.steps.chain import Run, Step
from pipelines.work.files import DamagedWork
from pipelines.work.folder import PLAN, WorkFolder
from pipelines.work.pickling import Shared


class Ticket(NamedTuple):
    """Where a shard is in the plan file. The plan itself may be too big for a job request."""

    number: int
    start: int
    end: int
    checksum: int

    def shard(self, work: WorkFolder) -> Shard:
        plan = work.file(PLAN)
        try:
            line = plan.read(self.start, self.end)
        except NotFound:
            raise InputError(
                f"a worker cannot find {plan}; the work folder must be on storage that all share"
            ) from None
        if zlib.crc32(line) != self.checksum:
            raise DamagedWork(f"the work file {plan} is damaged")
        source, pieces, stored, summed = json.loads(line)
        return Shard(source, [Piece(InputFile(*file), start, end) for file, start, end in pieces], stored, summed)


def write_plan(work: WorkFolder, shards: Iterable[Shard]) -> list[Ticket]:
    lines = [json.dumps(shard).encode() + b"\n" for shard in shards]
    work.file(PLAN).write(b"".join(lines))
    places = itertools.pairwise(itertools.accumulate(map(len, lines), initial=0))
    return [Ticket(number, start, end, zlib.crc32(lines[number])) for number, (start, end) in enumerate(places)]


class ShardQueue(Shared, Step[Ticket, Ticket]):
    """Lets each thread of a local run take whichever shard is next, so that all threads finish together.

    Beam's local runner would deal the shards out in advance. A repeat of a step gets the shards that it got before.
    """

    def __init__(self, tickets: Iterable[Ticket]) -> None:
        self._waiting, self._lock = deque(tickets), threading.Lock()
        self._taken: dict[int, list[Ticket]] = {}

    def __call__(self, messages: Iterable[Ticket], run: Run) -> Iterator[Ticket]:
        (own,) = messages
        taken = self._taken.setdefault(own.number, [])
        for index in itertools.count():
            with self._lock:
                if index == len(taken) and self._waiting:
                    taken.append(self._waiting.popleft())
                if index == len(taken):
                    return
            yield taken[index]
