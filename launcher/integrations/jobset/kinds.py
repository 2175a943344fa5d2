"""JobSet's kinds and labels."""

from launcher.kube.kinds import Kind

JOB_SET = Kind("jobset.x-k8s.io/v1alpha2", "JobSet")
JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
