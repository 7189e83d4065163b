# An example that has not been run on Kubernetes. Prerequisites: "KubeRay" in docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamrare
data:
  streamrare.toml: |
    name = "payments"
    window = "24h"
    time_field = "time"
    state = "/checkpoints"
    ray_cpus = 1
    listen = "0.0.0.0:8000"  # Ray's own metrics have 8080.
    to = ["kafka://kafka:9092/alerts", "alertmanager+http://alertmanager:9093"]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: streamrare-checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: streamrare
spec:
  selector:
    app.kubernetes.io/component: streamrare-driver
  ports:
    - name: http
      port: 8000
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: streamrare
spec:
  # The driver runs on the head. If it fails, it is retried on a new cluster.
  entrypoint: >-
    exec streamrare watch kafka://kafka:9092/payments
    --ray 127.0.0.1:6379 --config /etc/streamrare/streamrare.toml
  backoffLimit: 1000
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # So that no worker is placed here.
        disable-usage-stats: "true"
      template:
        metadata:
          labels:
            app.kubernetes.io/component: streamrare-driver
        spec:
          securityContext: &user
            runAsNonRoot: true
            fsGroup: 10001
          containers:
            - name: head
              image: &image streamrare-ray
              env:
                # Seconds from a job's SIGTERM to its SIGKILL; 3 by default. The workers and then
                # the driver each wait up to drain_timeout for their sinks, and checkpoints follow.
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "120"}
              # STREAMRARE_MASK_KEY, STREAMRARE_TOKEN and any Kafka password. Workers need none.
              envFrom:
                - secretRef:
                    name: streamrare
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
              volumeMounts:
                - {name: config, mountPath: /etc/streamrare, readOnly: true}
                - &mount {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: config
              configMap:
                name: streamrare
            - &checkpoints
              name: checkpoints
              persistentVolumeClaim:
                claimName: streamrare-checkpoints
    workerGroupSpecs:
      # Capacity for twelve partitions. With eight, those of a lost pod move to the others at once.
      - groupName: partitions
        replicas: 3
        minReplicas: 3
        maxReplicas: 3
        rayStartParams:
          num-cpus: "4"
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {memory: 8Gi}
                volumeMounts: [*mount]
            volumes: [*checkpoints]
