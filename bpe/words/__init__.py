"""Words in bulk: texts in one buffer, the word table, its weighting and its sampling."""
