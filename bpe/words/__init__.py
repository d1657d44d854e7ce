"""Words in bulk: many texts in one buffer, the table of word counts, and its weighting and sampling."""
