"""What a job leaves behind: an output folder, or a history of versions."""
