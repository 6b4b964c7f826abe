"""The inequalities, on plain arrays. Nothing here knows a model; docs/mathematics.md has the proofs."""
