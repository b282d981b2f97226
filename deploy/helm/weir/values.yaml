image:
  # Required. No image is published: build deploy/Dockerfile and push it to a registry of yours.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs Redis.
replicas: 2

# Limits files by name, as text. Weir reloads them, so a change replaces no pod.
limits: {}
# Or a ConfigMap of your own that holds them.
existingLimitsConfigMap: ""

redis:
  # The Secret with Redis's address and password. Without one, counters live in a single replica's memory.
  secretName: ""
  urlKey: url
  # `password` or `user:password`. The Secret need not have it.
  authKey: auth

# How long a stopping pod keeps serving. Its grace period is 25 s longer.
drainSeconds: 5

# Any other variables of docs/settings.md, as in `REDIS_TYPE: cluster`.
env: {}
# For variables that come from Secrets, such as WEIR_ADMIN_TOKEN.
envFrom: []
# For certificates.
volumes: []
volumeMounts: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The memory limit leaves room for the embedded store's 256 MiB. A CPU limit would stall calls past Envoy's timeout.
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
