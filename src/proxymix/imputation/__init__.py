"""Multiple imputation of missing and censored values, and pooling of the estimates."""

from proxymix.imputation._mechanisms import Censored, NotAtRandom
from proxymix.imputation._multiple import Imputation, impute
from proxymix.imputation._pooling import Pooled, pool
from proxymix.imputation._sensitivity import sensitivity

__all__ = ["Censored", "Imputation", "NotAtRandom", "Pooled", "impute", "pool", "sensitivity"]
