"""Releases as blocks of whole bags, on the driver or on Spark."""
