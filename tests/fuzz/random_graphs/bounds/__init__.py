"""What each element of a graph's results may be, if every operator errs only by rounding.

A graph is evaluated in float64 ball arithmetic: each element has a midpoint, its exact value, and a
radius that follows from the size of its own terms. To cover another operator, add a function to a
file in rules/.
"""

from .ball import Ball, Undecided, violation
from .interpreter import Interpreter

__all__ = ["Ball", "Interpreter", "Undecided", "violation"]
