from irlab.ir.stmt import TAILS

__all__ = ["TAILS"]
