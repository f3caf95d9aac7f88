"""The store: a folder of runs, each with one writer, immutable Parquet files and numbered manifests."""
