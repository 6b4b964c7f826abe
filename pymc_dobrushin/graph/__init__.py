"""Lower a PyMC model to a factor graph of scalar expressions, and do algebra on them."""
