"""The work folder: what a job stores on its way, and what a later run may reuse."""
