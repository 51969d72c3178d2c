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

logFormat: json
# Flags of `sillage serve`. They win over the variables that the chart sets.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
