apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: model
spec:
  numNodes: 4
  channel:
    resourceClaimTemplate:
      name: model-nvlink
---
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: model
spec:
  replicas: 1
  template:
    priorityClassName: serving
    cliques:
      - name: leader
        spec:
          roleName: leader
          replicas: 1
          podSpec:
            resourceClaims: [{name: nvlink, resourceClaimTemplateName: model-nvlink}]
            containers:
              - name: main
                image: example.com/server:1
                command: [sh, -c, "serve $(GROVE_PCSG_TEMPLATE_NUM_PODS) $GROVE_PCLQ_POD_INDEX"]
                resources:
                  limits: {nvidia.com/gpu: 4}
                  claims: [{name: nvlink}]
      - name: worker
        spec:
          roleName: worker
          replicas: 3
          podSpec:
            resourceClaims: [{name: nvlink, resourceClaimTemplateName: model-nvlink}]
            containers:
              - name: main
                image: example.com/server:1
                command: [sh, -c]
                args:
                  - >-
                    join $((GROVE_PCLQ_POD_INDEX + 1)) $(GROVE_PCLQ_POD_INDEX)
                    $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE):5000
                resources:
                  limits: {nvidia.com/gpu: 4}
                  claims: [{name: nvlink}]
      - name: router
        labels: {tier: edge}
        spec:
          roleName: router
          replicas: 2
          podSpec:
            containers:
              - name: main
                image: example.com/router:1
                ports: [{containerPort: 8080}]
    podCliqueScalingGroups:
      - name: instance
        cliqueNames: [worker, leader]
        replicas: 1
        topologyConstraint: {pack: {required: rack}}
