"""From a fit to a decision: derived quantities, and the chance that a regimen meets a target."""
