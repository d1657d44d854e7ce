"""Read and write tokenizers, with one module for each file format. `loading` detects the format."""
