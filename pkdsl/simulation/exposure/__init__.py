"""AUC, peaks and troughs of simulated profiles."""
