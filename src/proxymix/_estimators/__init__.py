"""Evidence, divergences and model comparison, with standard errors."""

from proxymix._estimators.comparison import Comparison, compare
from proxymix._estimators.divergence import Divergence
from proxymix._estimators.fresh_samples import evidence, kl
from proxymix._estimators.importance import Evidence
from proxymix._estimators.pareto import pareto_k

__all__ = ["Comparison", "Divergence", "Evidence", "compare", "evidence", "kl", "pareto_k"]
