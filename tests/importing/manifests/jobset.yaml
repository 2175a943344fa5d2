apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: nvidia.com/gpu.clique
spec:
  failurePolicy: {maxRestarts: 2}
  replicatedJobs:
    - name: rack
      replicas: 2
      template:
        spec:
          parallelism: 3
          completions: 3
          activeDeadlineSeconds: 3600
          template:
            spec:
              restartPolicy: OnFailure
              containers:
                - name: train
                  image: example.com/train:1
                  command: [bash, -c, "train $((RACK * 3 + JOB_COMPLETION_INDEX)) $FIRST"]
                  env:
                    - {name: FIRST, value: pretrain-rack-0-0.pretrain.team.svc.cluster.local}
                    - name: RACK
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.annotations['jobset.sigs.k8s.io/job-index']"}
                  resources:
                    limits: {nvidia.com/gpu: 4}
