"""Each subject's integral over its etas, by quadrature or importance sampling."""
