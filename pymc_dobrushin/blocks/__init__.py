"""Choose sites that mix: joint draws, whitened directions, and sums over latent counts."""
