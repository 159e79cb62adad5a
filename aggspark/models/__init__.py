"""A fitted model: an encoding, a predictor and their provenance. Only the folder `spark` imports Spark."""
