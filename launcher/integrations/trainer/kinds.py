"""Kubeflow Trainer's kinds."""

from launcher.kube.kinds import Kind

TRAIN_JOB = Kind("trainer.kubeflow.org/v1alpha1", "TrainJob")
TRAINING_RUNTIME = Kind("trainer.kubeflow.org/v1alpha1", "TrainingRuntime")
