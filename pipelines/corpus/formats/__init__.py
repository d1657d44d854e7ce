"""One reader for each family of formats. Each yields batches of documents as valid UTF-8."""

FORMAT_NAMES = ("text", "jsonl", "json", "parquet", "arrow", "csv", "tsv", "raw-tsv", "spark-csv", "wet")
