"""CSV, Parquet and JSON Lines files, read as people and platforms save them."""
