"""What a stored record renders to, in a form small enough to keep."""

import hashlib
import json

from launcher import Fleet, Launcher
from launcher.integrations import stack_for
from launcher.kube.snapshot import Snapshot
from launcher.reconcile.capacity.requests import capacity_objects
from launcher.reconcile.unattended import describe, look
from launcher.render import objects


def rendered(launch):
    """A digest of each object that a driver would create, and that `render` would print."""
    driven = [
        *objects.volume_claims(launch),
        *objects.supporting(launch, stack_for(launch.choices)),
        *objects.domains(launch),
    ]
    for name, members in launch.members().items():
        gang = objects.gang_objects(
            objects.gang_view(launch, stack_for(launch.choices), launch.gangs[name], members)
        )
        driven += [*gang.first, *gang.workloads]
    found = {f"{o['kind']}/{o['metadata']['name']}": digest(o) for o in driven}
    found |= {f"{o['kind']}/{o['metadata']['name']}": digest(o) for o in capacity_objects(launch)}
    if all(replica.stage == "released" for replica in launch.replicas.values()):
        found["standalone"] = digest(objects.standalone(launch, stack_for(launch.choices)))
    return found


def views(launch):
    """A digest of the JSON of its plan on four racks, and of its status while it has no pods."""
    status = describe(look(launch, Snapshot("team"), 1.8e9 + 5), None)
    plan = Launcher(namespace="team").plan(launch.revision.workload, fleet=Fleet(racks=4))
    return {"plan": digest(plan.to_dict()), "status": digest(status.to_dict())}


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
