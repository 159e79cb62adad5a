"""A model as a `pyspark.ml` stage."""
