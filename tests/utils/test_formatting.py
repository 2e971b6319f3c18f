"""Rounding of summary statistics."""

import pytest
from scipy import stats

from proxymix._utils.formatting import format_rounded, format_statistics
from proxymix._utils.intervals import list_quantile_levels


@pytest.mark.parametrize(
    ("value", "sd", "expected"),
    [
        (3.14159, 0.5, "3.142"),
        (2459000.12499, 1e-3, "2459000.12499"),
        (3.52474859012, 4e-9, "3.52474859012"),
        (3.96e-9, 4e-9, "3.96e-09"),
        (-1e-5, 1.0, "0.00"),
    ],
)
def test_value_is_rounded_to_the_third_digit_of_its_sd(value, sd, expected):
    assert format_rounded(value, sd) == expected


def test_normal_statistics_share_one_precision():
    cells = format_statistics(0.0, 1.0, stats.norm.ppf(list_quantile_levels(0.95)))
    assert cells == ["0.00", "1.00", "-1.96", "1.96"]


def test_lower_limit_of_a_skewed_distribution_keeps_its_digits():
    distribution = stats.lognorm(3)
    quantiles = distribution.ppf(list_quantile_levels(0.95))
    cells = format_statistics(distribution.mean(), distribution.std(), quantiles)
    assert float(cells[2]) == pytest.approx(distribution.ppf(0.025), rel=0.02)
