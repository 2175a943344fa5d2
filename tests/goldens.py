"""What a stored record renders to, in a form small enough to keep."""

import hashlib
import json

from launcher.drive.capacity import capacity_objects
from launcher.render import objects


def rendered(launch):
    """A digest of each object that a driver would create, and that `render` would print."""
    driven = [*objects.volume_claims(launch), *objects.supporting(launch), *objects.domains(launch)]
    for name, members in launch.members().items():
        gang = objects.gang_objects(objects.gang_view(launch, launch.gangs[name], members))
        driven += [*gang.first, *gang.workloads]
    found = {f"{o['kind']}/{o['metadata']['name']}": digest(o) for o in driven}
    found |= {f"{o['kind']}/{o['metadata']['name']}": digest(o) for o in capacity_objects(launch)}
    if all(replica.stage == "released" for replica in launch.replicas.values()):
        found["standalone"] = digest(objects.standalone(launch))
    return found


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
