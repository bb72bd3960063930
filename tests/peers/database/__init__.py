"""PyTorch's own operator database, run against serrate: `python -m tests.peers.database`."""
