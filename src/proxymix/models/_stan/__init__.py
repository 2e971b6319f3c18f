"""Stan programs as targets."""

from proxymix.models._stan.adapter import from_stan

__all__ = ["from_stan"]
