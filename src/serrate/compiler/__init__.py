"""Records the operators that a function calls, and runs them fused."""

from serrate.compiler.explaining import explain
from serrate.compiler.state import reset, set_stance, stats
from serrate.compiler.wrapping import compile, disable, is_compiling

__all__ = ["compile", "disable", "explain", "is_compiling", "reset", "set_stance", "stats"]
