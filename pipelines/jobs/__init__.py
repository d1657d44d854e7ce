"""One file for each command. A job resolves its options into a spec, plans the shards, and chains the steps.

`train.py` is the one to read first.
"""
