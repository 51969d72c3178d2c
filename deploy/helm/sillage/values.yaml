# Required: the image that you built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Three survive the loss of one, and five of two. Change it with Helm, never with `kubectl scale`.
replicas: 3

# The name of the StatefulSet and the client Service, if not that of the release.
fullnameOverride: ""
clusterDomain: cluster.local

auth:
  # A Secret whose key `password` is admin's. With none, one is generated.
  existingSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt. With none, a CA and a certificate are generated.
  existingSecret: ""
  # More names and addresses for the generated certificate, such as those of a load balancer.
  extraHosts: []
  extraIPs: []

# Kubernetes lets neither change after the install.
storage:
  size: 10Gi
  # Empty is the cluster's default.
  className: ""

# A node takes its memory budget from the limit.
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}

service:
  type: ClusterIP
  annotations: {}

# Where Kafka's clients reach a pod, such as $(SILLAGE_NAME).kafka.example.com:9092. Empty is the pod's
# name in the cluster.
kafkaAddress: ""

# `required` puts each pod on its own machine, and `preferred` does so if it can.
antiAffinity: preferred
nodeAffinity: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # `Always` would open the private data folder to the group at each mount.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

disruptionBudget:
  enabled: true

networkPolicy:
  # Closes the peer port to all but the members, and the others to all but `clients`.
  enabled: false
  # NetworkPolicy peers. The default is every pod of the namespace.
  clients:
    - podSelector: {}

serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  # Required: a Secret with the `username` and `password` of a member of the role `monitor`.
  loginSecret: ""
  interval: 30s
  labels: {}

# The nodes' identity in a cloud, for Iceberg syncs. With neither, they have the namespace's default account.
serviceAccount:
  # A ServiceAccount of your own.
  existing: ""
  # With any, the chart creates a ServiceAccount that has them.
  annotations: {}

backup:
  # When to take one, such as "0 3 * * *". Empty is never.
  schedule: ""
  timeZone: Etc/UTC
  # s3://BUCKET/PREFIX/, or pvc://CLAIM for an existing claim. Give each release its own.
  destination: ""
  # How many to keep. 0 deletes none.
  keep: 7
  # SillageBackupOld fires when the last good one is older than this, in m, h or d. Make it longer than
  # the schedule's longest gap plus one run.
  maxAge: 26h
  # A run that takes longer, with its retries, is stopped.
  timeout: 6h
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  existingSecret: ""
  # As above, for the backup's pod. It does not share the nodes' account.
  serviceAccount:
    existing: ""
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

logFormat: json
# Flags of `sillage serve`. They win over the variables that the chart sets.
extraArgs: []
extraEnv: []
# Whole Secrets or ConfigMaps as variables, such as [{secretRef: {name: lake}}].
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
