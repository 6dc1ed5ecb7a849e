# A farm under KubeRay 1.5 or later. See docs/cluster.md for its secret, and how to start it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kernel-farm-home
spec:
  accessModes: [ReadWriteOnce]  # A block device: the journal relies on file locks and fsync.
  resources:
    requests:
      storage: 200Gi
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: kernel-farm
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # No candidate runs beside the journal.
    template:
      spec:
        securityContext:
          fsGroup: 1000
        containers:
          - name: head
            image: kernel-farm:0.1.0
            env:
              - {name: FARM_HOME, value: /var/lib/kernel-farm/home}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: kernel-farm, key: ray-token}}
              - name: FARM_GATEWAY_TOKEN
                valueFrom: {secretKeyRef: {name: kernel-farm, key: gateway-token, optional: true}}
              - name: MLFLOW_TRACKING_URI
                valueFrom: {secretKeyRef: {name: kernel-farm, key: mlflow-uri, optional: true}}
            ports:
              - {name: gcs, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: client, containerPort: 10001}
              - {name: metrics, containerPort: 8080}
              - {name: gateway, containerPort: 10907}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: home, mountPath: /var/lib/kernel-farm}
        volumes:
          - name: home
            persistentVolumeClaim: {claimName: kernel-farm-home}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      labels:
        use: kernel-farm
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: kernel-farm:0.1.0
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: kernel-farm, key: ray-token}}
              resources:
                limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "1"}
