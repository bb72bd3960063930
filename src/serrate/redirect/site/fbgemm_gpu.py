"""Under `serrate run`, `import fbgemm_gpu` finds this file first."""

from serrate.redirect.finder import stand_in

stand_in(__name__)
