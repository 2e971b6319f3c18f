"""The Gaussian-sum filter, and a test for a structural break at the end of a series."""

from proxymix.filtering._end_of_sample import EndOfSample, end_of_sample_test
from proxymix.filtering._linear import Linear
from proxymix.filtering._series import Filtered, filter_series

__all__ = ["EndOfSample", "Filtered", "Linear", "end_of_sample_test", "filter_series"]
