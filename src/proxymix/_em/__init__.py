"""Weighted EM on points."""

from proxymix._em.steps import (
    SufficientStatistics,
    compute_sufficient_statistics,
    run_em_step,
    run_m_step,
)

__all__ = ["SufficientStatistics", "compute_sufficient_statistics", "run_em_step", "run_m_step"]
