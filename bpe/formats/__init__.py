"""One module for each file format, read and written. `loading` tells them apart."""
