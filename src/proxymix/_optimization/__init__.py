"""Global optimisation: the local minima of a function on a box, and a mixture over them."""

from proxymix._optimization.result import Optima
from proxymix._optimization.search import optima

__all__ = ["Optima", "optima"]
