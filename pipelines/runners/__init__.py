"""The runners, which say where a job's graph runs, and the launcher, which submits a job and watches it."""
