"""Find the tokens that should not be in a vocabulary.

`result.audit` is the entry point. `appearance` judges each token by its text and merges, `spread` judges it by where it
is used, and `remedies` finds the training options that would keep the findings out.
"""
