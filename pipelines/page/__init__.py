"""The HTML page that `bpe report` writes. Its template and scripts are in assets/."""
