"""The kinds and labels of the operators that launcher runs on."""

from __future__ import annotations

from launcher.kube.kinds import Kind

LWS = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"

POD_CLIQUE_SET = Kind("grove.io/v1alpha1", "PodCliqueSet")
POD_CLIQUE = Kind("grove.io/v1alpha1", "PodClique")
SCALING_GROUP = Kind("grove.io/v1alpha1", "PodCliqueScalingGroup")
TOPOLOGY_BINDING = Kind("grove.io/v1alpha1", "ClusterTopologyBinding")
POD_GANG = Kind("scheduler.grove.io/v1alpha1", "PodGang")
GROVE_GATE = "grove.io/podgang-pending-creation"
GROVE_CLIQUE = "grove.io/podclique"
GROVE_POD_INDEX = "grove.io/podclique-pod-index"
GROVE_GANG = "grove.io/podgang"
GROVE_BASE_GANG = "grove.io/base-podgang"
GROVE_NAME_LIMIT = 45
"""For the names of a set, a scaling group and a clique together."""

DYNAMO_ALPHA = Kind("nvidia.com/v1alpha1", "DynamoGraphDeployment")
DYNAMO_BETA = Kind("nvidia.com/v1beta1", "DynamoGraphDeployment")

JOB_SET = Kind("jobset.x-k8s.io/v1alpha2", "JobSet")
JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"

TRAIN_JOB = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob")
TRAINING_RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "TrainingRuntime")
