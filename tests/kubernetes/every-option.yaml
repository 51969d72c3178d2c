# Takes the branches of the chart that its defaults do not, for `helm lint`.
image: sillage:test
imagePullSecrets: [{name: registry}]
replicas: 5
fullnameOverride: broker
auth: {existingSecret: login}
tls: {existingSecret: certificate}
storage: {size: 100Gi, className: fast}
service: {type: LoadBalancer, annotations: {team: data}}
kafkaAddress: $(SILLAGE_NAME).kafka.example:9092
antiAffinity: required
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
nodeSelector: {disk: ssd}
tolerations: [{key: storage, operator: Exists}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
priorityClassName: high
podAnnotations: {team: data}
podLabels: {team: data}
networkPolicy: {enabled: true, clients: [{namespaceSelector: {}}]}
serviceMonitor: {enabled: true, loginSecret: scraper, labels: {release: prometheus}}
extraArgs: [--filegroup, bulk=/bulk]
extraEnv: [{name: SILLAGE_LOG, value: info}]
extraVolumes: [{name: bulk, emptyDir: {}}]
extraVolumeMounts: [{name: bulk, mountPath: /bulk}]
extraEnvFrom: [{secretRef: {name: lake}}]
serviceAccount: {annotations: {role: lake}}
backup:
  schedule: "0 3 * * *"
  destination: s3://backups/broker/
  existingSecret: bucket
  serviceAccount: {annotations: {role: backup}}
  extraEnv: [{name: AWS_REGION, value: eu-west-1}]
  extraVolumes: [{name: authorities, emptyDir: {}}]
  extraVolumeMounts: [{name: authorities, mountPath: /authorities}]
