"""Tokenizing with a shuffle and a validation split, beside the plain job and beside datatrove."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from scripts.bench.base import BPE, HERE, TIMES, install
from scripts.bench.corpora import SOURCES
from scripts.bench.measure import Command, Measurement, in_turn, print_table, run
from scripts.bench.suites import Suites

_DATATROVE = ("datatrove==0.10.1", "orjson")
_EOS = "<|end_of_document|>"  # not in the corpus, where datatrove would take it for the token
_ARRANGE = ("--shuffle", 1, "--validation", 0.01)
_PLAIN = "Plain"
_SHUFFLED = "Shuffled, with validation"
_PEER = "datatrove, shuffled"


def _tokens(result: Measurement) -> int:
    """Return the tokens that a job wrote, on both sides."""
    validation = result.summary.get("validation") or {"tokens": 0}
    return result.summary["tokens"] + validation["tokens"]


def _print_results(title: str, results: Mapping[str, Measurement]) -> None:
    first = next(iter(results.values())).seconds
    rows = [[name, *r.cells(), f"{r.seconds / first:.2f}", f"{_tokens(r):,}"] for name, r in results.items()]
    print_table(title, ["Job", *TIMES, "Times the first", "Tokens"], rows)


class Shuffling(Suites):
    def _tokenizer_with_eos(self) -> Path:
        sources = [self.corpora.jsonl("full") / source for source in SOURCES]
        train = [BPE, "train", *sources, "--vocab-size", 2**17, "--eos-token", _EOS, "--quiet", "--output"]
        return self.corpora.made("tokenizer-with-eos", lambda folder: run([*train, folder]))

    def _tokenize(self, corpus: Path, *arguments: object) -> Command:
        sources = [corpus / source for source in SOURCES]
        options = ("--model", self._tokenizer_with_eos(), "--to", "datatrove", *arguments)
        return self._ours(*sources, *options, job="tokenize", name="shuffling")

    def _compile_tokenizing(self) -> None:
        run(self._tokenize(self.corpora.jsonl("small"), *_ARRANGE))

    def _compare_shuffling(self, peers: Mapping[str, Command]) -> dict[str, Measurement]:
        corpus = self.corpora.jsonl("full")
        self._compile_tokenizing()
        commands = {_PLAIN: self._tokenize(corpus), _SHUFFLED: self._tokenize(corpus, *_ARRANGE), **peers}
        results = in_turn(commands, lambda name: 1 if name in peers else self.rounds)
        _print_results("Shuffling the full corpus", results)
        return results

    def shuffling(self) -> None:
        """bpe tokenize, plain and with --shuffle and --validation."""
        self._compare_shuffling({})

    def datatrove(self) -> None:
        """The suite `shuffling`, with one run of datatrove's tokenizing and shuffling."""
        python = self._peers_python()
        install(python, *_DATATROVE)
        tokenizer = self._tokenizer_with_eos() / "tokenizer.json"
        peer = [python, HERE / "datatrove_peer.py", tokenizer, _EOS, self.corpora.jsonl("full"), str(self.out)]
        results = self._compare_shuffling({_PEER: peer})
        ratio = results[_PEER].seconds / results[_SHUFFLED].seconds
        print(f"\ndatatrove takes {ratio:.1f} times as long as our shuffled job.")

    def ten_shuffled(self) -> None:
        """The memory of bpe tokenize with --shuffle and --validation, at one copy of the corpus and at ten."""
        self._compile_tokenizing()
        commands = {
            "One copy": self._tokenize(self.corpora.jsonl("full"), *_ARRANGE),
            "Ten copies": self._tokenize(self.corpora.tenfold_jsonl(), *_ARRANGE),
        }
        _print_results("Shuffling ten copies", in_turn(commands, lambda _: 1))
        shutil.rmtree(self.out / "shuffling")  # about 10 GB
