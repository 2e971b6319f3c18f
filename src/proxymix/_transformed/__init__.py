"""A Gaussian mixture behind one monotone map per coordinate, and the choice of those maps."""
