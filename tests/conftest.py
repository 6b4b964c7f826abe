"""By default PyTensor prints a failed rewrite and carries on, which would hide a fault of ours."""

import pytensor

pytensor.config.on_opt_error = "raise"
