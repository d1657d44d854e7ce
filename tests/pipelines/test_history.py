"""A history of versions under any order of commands and kills, beside a model of what users are promised."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import pipelines
from bpe import InputError, Tokenizer
from bpe.storage import Location
from pipelines.output.history import History
from tests.pipelines.killer import killing
from tests.support import jsonl, translations, usually, write

SIZES = st.sampled_from([260, 400, 420])  # the first fails its checks after either of the others


class Runs(RuleBasedStateMachine):
    def __init__(self, sources, kill):
        super().__init__()
        self.root, self.kill = Path(tempfile.mkdtemp()), kill
        self.history = History(Location.of(self.root))
        self.options = {"sources": sources, "output": self.root, "max_regression": 0.1, "quiet": True}
        self.sizes = {}  # of each whole version
        self.stack = []  # the latest version, and those that rollbacks lead to
        self.arrivals = []  # the versions that have been the latest, by their first time

    def teardown(self):
        shutil.rmtree(self.root)

    def became_latest(self, version):
        self.stack.append(version)
        self.arrivals += [version] * (version not in self.arrivals)

    @rule(size=SIZES)
    def retrain(self, size):
        summary = pipelines.retrain(vocab_size=size, **self.options)
        current = self.sizes[self.stack[-1]] if self.stack else 0
        if summary["status"] == "unchanged":  # it is there, or someone has gone back from it since
            assert size in (current, self.sizes[self.arrivals[-1]])
            return
        assert size != current
        assert summary["status"] == ("rejected" if size == 260 and current else "published")
        self.sizes[summary["version"]] = size
        if summary["status"] == "published":
            assert not self.arrivals or size != self.sizes[self.arrivals[-1]], "a rollback was undone"
            self.became_latest(summary["version"])

    @rule(size=SIZES, point=st.integers(0, 70))
    def retrain_and_die(self, size, point):
        self.kill("retrain", point, vocab_size=size, **self.options)
        for name in filter(self.history.manifest, set(self.history.names()) - self.sizes.keys()):
            self.sizes[name] = size
            if self.history.latest().version == name:
                self.became_latest(name)

    @precondition(lambda self: self.sizes)
    @rule(back=st.integers(0, 2))
    def promote(self, back):
        version = sorted(self.sizes)[::-1][back % len(self.sizes)]
        self.history.promote(version)
        if [version] != self.stack[-1:]:
            self.became_latest(version)

    @rule()
    def roll_back(self):
        if len(self.stack) < 2:
            with pytest.raises(InputError, match="no earlier"):
                self.history.roll_back()
        else:
            self.stack.pop()
            assert self.history.roll_back() == self.stack[-1]

    @precondition(lambda self: self.sizes)
    @rule(keep=st.integers(0, 1))
    def clean(self, keep):
        listed = pipelines.clean(self.history.root.url, keep=keep, dry_run=True)["files"]
        assert listed == pipelines.clean(self.history.root.url, keep=keep)["files"]

    @invariant()
    def the_root_loads_as_the_latest_version(self):
        assert self.history.latest().version == "".join(self.stack[-1:])
        if self.stack:
            assert Tokenizer.load(self.root).vocab_size == self.sizes[self.stack[-1]]


def test_any_order_of_commands_and_kills(tmp_path):
    text, heldout = (write(tmp_path / f"{n}.jsonl", jsonl(translations("de")[n:12:2])) for n in range(2))
    sources = [{"name": "de", "paths": [text], "heldout": [heldout]}]
    with killing() as kill:
        limits = settings(max_examples=usually(5, 15), stateful_step_count=14)
        run_state_machine_as_test(lambda: Runs(sources, kill), settings=limits)
