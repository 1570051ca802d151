"""Evidence about a finished model."""
