"""The steps that jobs are chained from. `chain` says what a step is, and `graph` turns a chain into a Beam graph.

This is the chain of `train`, with each step's module and the message that it sends on:

    CountWords        count        Tally           one for each shard: count files and statistics
    sum_words         sum          Summed          the word table, in hash partitions
    MixSources        mix          Draft           the sources' weights, and the first draft of the manifest
    sample_table      sample       TrainingTable   the words that fit in the coordinator's memory
    Learn             learn        Learned         the merges

With superwords, the corpus is then read a second time:

    DealShards        phrases      _PhraseTask     the shards, with the share of their passages to count
    CountPhrases      phrases      Tally
    sum_words         sum          Summed          `Learned` passes through these three steps inside a `Carried`
    MixPhrases        phrases      PhraseDraft     the table of phrases, with `Learned` as its field `from_words`
    sample_table      sample       TrainingTable
    LearnSuperwords   learn        Learned         the merges of both merge loops

Either way, the chain ends with:

    MakeFiles         model_files  Trained         the tokenizer's files
    publish           publish      Summary

Only `graph` and `beam_internals` import Beam.
"""
