apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      subdomain: peers
      restartPolicy: Never
      nodeSelector: {pool: research}
      containers:
        - name: main
          image: example.com/train:1
          command: [train, $(JOB_COMPLETION_INDEX), sweep-0.peers]
          resources:
            limits: {nvidia.com/gpu: 4}
