"""The model file and prediction. Nothing here needs torch."""
