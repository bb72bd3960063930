"""Gives serrate to programs that import PyTorch, TorchRec or FBGEMM."""
