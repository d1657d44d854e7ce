"""A tokenizer in memory: its vocabulary, alphabet and special-token config, and its encoder and decoder."""
