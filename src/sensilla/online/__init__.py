"""`update`: a model learns from new data, and keeps what it knew."""
