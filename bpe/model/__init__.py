"""A vocabulary in memory, and its encoder."""
