"""One module for each kind of update. Each builds its kernels, or says why it does not fit."""
