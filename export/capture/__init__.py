"""Capture turns a PyTorch network into an ONNX graph, and refuses one that no fixed graph can match."""
