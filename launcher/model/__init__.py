"""The model check: whether each engine can cut its model the way that its command says."""

from launcher.model.check import check_model

__all__ = ["check_model"]
