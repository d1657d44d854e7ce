"""From what the user asked for to the frozen spec that a job runs by."""
