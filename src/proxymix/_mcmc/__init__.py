"""The evidence from MCMC draws."""
