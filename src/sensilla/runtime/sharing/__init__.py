"""Work that overlapping windows share, found in the window graph itself."""
