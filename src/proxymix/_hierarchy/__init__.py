"""A proposal for hierarchical posteriors: a few hyperparameters, and many sparsely coupled effects.

Start reading at `fit_hierarchy` in `fit.py`.
"""
