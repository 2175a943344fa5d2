apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
spec:
  nprocPerNode: "4"
  runPolicy: {activeDeadlineSeconds: 600}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.com/train:1
              command: [sh, -c, "train $RANK $WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"]
              resources:
                limits: {nvidia.com/gpu: 4}
    Worker:
      replicas: 2
      template: *pod
