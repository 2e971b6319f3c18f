"""Interactive pages, each a single HTML file that needs no network."""

from proxymix._report.fit_report import report
from proxymix._report.tutorial import write_tutorial

__all__ = ["report", "write_tutorial"]
