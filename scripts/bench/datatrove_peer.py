"""Tokenize and shuffle with datatrove: `datatrove_peer.py TOKENIZER EOS CORPUS OUTPUT`, in the peers' own environment.

Each core tokenizes and shuffles its share of the files, and then one task merges the results in a random order.
It prints the number of tokens.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

_BATCH = 1000  # documents; the default of 10,000 takes gigabytes when they are long


def main() -> None:
    tokenizer, eos, corpus, output = sys.argv[1:]
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(dir=output) as work:  # a new one, or datatrove would skip its finished tasks
        read = JsonlReader(corpus, glob_pattern="*/part-*.jsonl")
        encode = DocumentTokenizer(f"{work}/encoded", tokenizer, eos_token=eos, batch_size=_BATCH, seed=1)
        LocalPipelineExecutor([read, encode], tasks=cores, workers=cores, logging_dir=f"{work}/encoding-logs").run()
        merge = DocumentTokenizerMerger(f"{work}/encoded", f"{work}/merged", "ids", seed=1, progress=False)
        LocalPipelineExecutor([merge], logging_dir=f"{work}/merging-logs").run()
        tokens = sum(int(file.read_text().splitlines()[1]) for file in Path(work).glob("merged/0*.ds.metadata"))
    print(json.dumps({"tokens": tokens}))


if __name__ == "__main__":
    main()
