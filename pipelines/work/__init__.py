"""The work folder, where a job keeps its intermediate files, some of which a later run may reuse."""
