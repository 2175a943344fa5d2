"""Dynamo's kinds."""

from launcher.kube.kinds import Kind

DYNAMO_ALPHA = Kind("nvidia.com/v1alpha1", "DynamoGraphDeployment")
DYNAMO_BETA = Kind("nvidia.com/v1beta1", "DynamoGraphDeployment")
