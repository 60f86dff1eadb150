"""The posterior density of the parameters and all etas, in coordinates that suit a sampler."""
