"""A model as one ONNX file that takes the raw columns."""
