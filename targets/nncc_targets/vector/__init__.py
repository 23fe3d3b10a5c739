"""What the families of vector kernels share: how filters are cut into panels, and the loops around their routines."""
