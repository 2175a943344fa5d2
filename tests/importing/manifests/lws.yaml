apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: big-model
  namespace: serving
  annotations:
    leaderworkerset.sigs.k8s.io/exclusive-topology: nvidia.com/gpu.clique
spec:
  replicas: 2
  rolloutStrategy: {type: RollingUpdate}
  leaderWorkerTemplate:
    size: 3
    leaderTemplate:
      spec:
        tolerations: [{key: leaders, operator: Exists}]
        containers:
          - name: leader
            image: example.com/server:1
            command: [serve, "--nodes=$(LWS_GROUP_SIZE)", --port, "9000"]
            env:
              - {name: MODE, value: lead}
            readinessProbe: {tcpSocket: {port: 9000}}
            resources:
              limits: {nvidia.com/gpu: 4}
    workerTemplate:
      spec:
        terminationGracePeriodSeconds: 90
        initContainers:
          - name: wait
            image: example.com/tools:1
            command: [wait-for, $(LWS_LEADER_ADDRESS)]
        containers:
          - name: worker
            image: example.com/server:1
            command: [sh, -c, "join ${LWS_LEADER_ADDRESS} $(LWS_WORKER_INDEX) $GROUP"]
            env:
              - {name: SCALE, value: "1e3"}
              - name: GROUP
                valueFrom:
                  fieldRef: {fieldPath: "metadata.labels['leaderworkerset.sigs.k8s.io/group-index']"}
              - name: TOKEN
                valueFrom:
                  secretKeyRef: {name: hub, key: token}
            volumeMounts:
              - {name: keys, mountPath: /keys}
              - {name: data, mountPath: /data, readOnly: true, subPath: v1}
              - {name: scratch, mountPath: /scratch}
            resources:
              limits: {nvidia.com/gpu: 4, memory: 8Gi}
        volumes:
          - {name: keys, secret: {secretName: keys}}
          - {name: data, persistentVolumeClaim: {claimName: weights}}
          - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Secret
metadata:
  name: hub
stringData:
  token: hunter2
