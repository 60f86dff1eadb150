"""Drawing from the posterior: chains, their checks, and the priors that the user left out."""
