"""The steps that jobs are chained from (see `chain`). Only `graph` imports Beam."""
