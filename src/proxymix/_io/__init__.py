"""Reading and writing of files: saved fits, sample tables and MCMC chains."""
