"""Local optimisation from many starts, with a Laplace approximation at each mode."""
