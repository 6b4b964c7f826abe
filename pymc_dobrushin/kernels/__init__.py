"""Hand-written kernels. They see tables of numbers and addresses of other kernels, never a model."""
