"""Learning a vocabulary: the drivers of the merge loop, the limits on tokens, and pruning."""
