"""The methods of convolution, which are loops around the kernels, and their epilogue."""
