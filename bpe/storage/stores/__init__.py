"""A class for each kind of store. Their methods make one try, and raise what the driver raises."""
