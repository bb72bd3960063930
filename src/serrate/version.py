__version__ = "0.1.0"
cuda = hip = None  # The GPU toolkits that tensors need, which scripts ask for.
