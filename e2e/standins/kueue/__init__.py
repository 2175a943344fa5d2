"""Kueue v0.19, for Jobs, JobSets and groups of pods."""

from e2e.standins.kueue.manager import Kueue

__all__ = ["Kueue"]
