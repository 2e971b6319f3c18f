"""Proposal components: small normalizing flows, fitted by regression on values of log f."""
