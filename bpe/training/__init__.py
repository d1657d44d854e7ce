"""The merge loop and its driver."""
