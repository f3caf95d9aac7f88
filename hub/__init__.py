"""Finding and tailing logs, the Parquet store, analysis, alerts and exports."""
