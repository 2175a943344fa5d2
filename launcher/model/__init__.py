"""The model check: whether each engine can cut its model the way that its command says."""

from launcher.model.check import check_model, without_check_settings

__all__ = ["check_model", "without_check_settings"]
