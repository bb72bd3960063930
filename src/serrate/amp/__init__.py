"""Mixed precision: products in 16 bits, and a loss scale that keeps small gradients alive."""

from serrate.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from serrate.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]
