"""Bags that follow a model: the one place that both publishes and fits."""
