# The source, such as kafka://broker:9092/payments. Required.
source: ""

image:
  # The repository of the image that deploy/Dockerfile builds. Required.
  repository: ""
  tag: ""  # The chart's appVersion by default.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The config file, as TOML. The chart sets state, listen and max_memory. Keep secrets out of it.
config: |
  window = 100_000
  # to = ["alertmanager+http://alertmanager:9093"]

# One leads and the others stand by, and a standby is never ready. With more than one, pods are
# therefore replaced only when you delete them.
replicas: 1

# The names of existing Secrets.
secrets:
  token: ""  # Its key `token` protects the dashboard. If unset, only metrics and health are served.
  # It sets STREAMRARE_MASK_KEY. By default the chart generates one, which needs `helm install`:
  # with `helm template` or Argo CD, name your own.
  maskKey: ""
  env: []  # Their keys become variables, for settings such as password_env.
  files: []  # Each is mounted at /etc/secrets/NAME, for settings such as ca_file.

maxMemory: 1GiB  # Of the model. Leave the pod room for a snapshot and the readers beside it.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 3Gi}

persistence:
  size: 10Gi
  storageClass: ""  # Block storage: SQLite does not work over a network file system.

# These need the Prometheus Operator, and the Grafana dashboard needs Grafana's sidecar.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false  # The rules cover every release, so enable them in one.
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

terminationGracePeriodSeconds: 90  # To drain the sinks, and then save a snapshot.
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
