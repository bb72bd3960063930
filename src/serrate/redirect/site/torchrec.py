"""Under `serrate run`, `import torchrec` finds this file first."""

from serrate.redirect.finder import stand_in

stand_in(__name__)
