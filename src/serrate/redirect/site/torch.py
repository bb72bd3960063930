"""Under `serrate run`, `import torch` finds this file first."""

from serrate.redirect.finder import stand_in

stand_in(__name__)
