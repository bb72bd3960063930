"""The few kernels behind everything jagged. A segment is `values[offsets[i] : offsets[i + 1]]`."""
