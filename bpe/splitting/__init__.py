"""Split documents into words: cut out the added tokens, normalize the rest, and apply the pre-tokenizers."""
