"""Where scikit-learn pipelines that version 1 pickled look for their classes."""

from aggspark.models.pipeline import Encoder, Predictor

__all__ = ["Encoder", "Predictor"]
