apiVersion: v1
kind: ConfigMap
metadata:
  name: chat-template
data:
  chat.jinja: |
    {{ messages }}
    "quoted" \n $(NOT_EXPANDED)
---
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: chat
spec:
  numNodes: 4
  channel:
    resourceClaimTemplate:
      name: chat-nvlink
---
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: chat
spec:
  envs:
    - {name: HF_HOME, value: /models}
  pvcs:
    - {name: models, create: true, size: 2Ti, storageClass: shared, volumeAccessMode: ReadWriteMany}
  topologyConstraint: {packDomain: rack}
  services:
    Frontend:
      componentType: frontend
      replicas: 2
      extraPodSpec:
        mainContainer:
          image: example.com/vllm:1.6.1
          args: [-m, dynamo.frontend, --http-port, "8080"]
    Planner:
      componentType: planner
      extraPodSpec:
        mainContainer: {image: example.com/planner:1.6.1}
    PrefillWorker:
      componentType: worker
      replicas: 1
      multinode: {nodeCount: 2}
      envFromSecret: hub
      sharedMemory: {size: 64Gi}
      volumeMounts:
        - {name: models, mountPoint: /models}
      resources:
        requests: {cpu: "8"}
        limits: {gpu: "4", memory: 64Gi, custom: {rdma/ib: "1"}}
        claims: [{name: nvlink}]
      extraPodSpec:
        resourceClaims: [{name: nvlink, resourceClaimTemplateName: chat-nvlink}]
        mainContainer:
          image: example.com/vllm:1.6.1
          command: [python3, -m, dynamo.vllm]
          args: [--model, m, --tensor-parallel-size, "8", --disaggregation-mode, prefill]
    DecodeWorker:
      componentType: worker
      subComponentType: decode
      replicas: 1
      multinode: {nodeCount: 2}
      extraPodMetadata:
        labels: {team: chat}
      resources:
        limits: {gpu: "4"}
        claims: [{name: nvlink}]
      extraPodSpec:
        hostIPC: true
        resourceClaims: [{name: nvlink, resourceClaimTemplateName: chat-nvlink}]
        volumes:
          - {name: template, configMap: {name: chat-template}}
        mainContainer:
          image: example.com/vllm:1.6.1
          volumeMounts: [{name: template, mountPath: /etc/chat}]
          args:
            - |
              ulimit -n 1024
              python3 -m dynamo.vllm --model m \
                --data-parallel-size 8 2>&1 | tee /dev/null
