"""Other projects' manifests: turning them into workloads, and finding what would stall them."""

from launcher.importers.check import check_manifest
from launcher.importers.convert import Imported, import_manifest
from launcher.importers.writing import to_python, to_yaml
from launcher.manifests.source import Dropped

__all__ = ["Dropped", "Imported", "check_manifest", "import_manifest", "to_python", "to_yaml"]
