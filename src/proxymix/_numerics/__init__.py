"""Array kernels: linear algebra, Gaussian densities, weights, bounds and bijectors."""
