"""FBGEMM's operators on values and offsets: its names and arguments, over the segment kernels."""

from serrate.operators.jagged import arithmetic, dense, selecting, unique  # noqa: F401
