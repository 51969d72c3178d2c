{{- $name := include "sillage.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-peers
  # A pod is not ready without a majority, so none may wait for another. Updates still go one by one.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "sillage.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sillage.nodeLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: sillage
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sillage.pod" . | nindent 6 }}
      {{- with include "sillage.nodeAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- $pods := dict "matchLabels" (include "sillage.nodeLabels" . | fromYaml) }}
        {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $pods }}
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution: {{- list $apart | toYaml | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{- toYaml $apart | nindent 16 }}
          {{- end }}
      initContainers:
        - name: set-aside
          {{- include "sillage.container" . | nindent 10 }}
          command: [sh, -c, {{ .Files.Get "files/set-aside.sh" | quote }}]
          env:
            {{- include "sillage.loginEnv" . | nindent 12 }}
            - {name: SILLAGE_ENDPOINTS, value: "{{ include "sillage.host" . }}:7400"}
            - {name: SILLAGE_DATA, value: /var/lib/sillage/data}
            - name: SILLAGE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/sillage}
            - {name: tls, mountPath: /etc/sillage/tls, readOnly: true}
      containers:
        - name: sillage
          {{- include "sillage.container" . | nindent 10 }}
          args: {{ prepend .Values.extraArgs "serve" | toJson }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            {{- include "sillage.loginEnv" . | nindent 12 }}
            - {name: SILLAGE_ENDPOINTS, value: "localhost:7400"}
            - {name: SILLAGE_DATA, value: /var/lib/sillage/data}
            - name: SILLAGE_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SILLAGE_PEER_ADDRESS
              value: $(SILLAGE_NAME).{{ include "sillage.peerDomain" . }}:7401
            - {name: SILLAGE_KAFKA_LISTEN, value: "0.0.0.0:9092"}
            {{- with .Values.kafkaAddress }}
            - {name: SILLAGE_KAFKA_ADDRESS, value: {{ quote . }}}
            {{- end }}
            - name: SILLAGE_INITIAL_CLUSTER
              valueFrom:
                configMapKeyRef: {name: {{ $name }}-members, key: initial-cluster}
            - {name: SILLAGE_ADMIN_PASSWORD, value: $(SILLAGE_PASSWORD)}
            - {name: SILLAGE_LOG_FORMAT, value: {{ .Values.logFormat }}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 7400}
            - {name: peer, containerPort: 7401}
            - {name: sql, containerPort: 7432}
            - {name: kafka, containerPort: 9092}
          # Recovery after a crash can take long, and a restart would only begin it again.
          startupProbe:
            httpGet: {path: /livez, port: api}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /livez, port: api}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            # The Service goes on sending new connections here for a moment.
            preStop:
              exec: {command: [sleep, "3"]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/sillage}
            - {name: tls, mountPath: /etc/sillage/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "sillage.tlsVolume" . | nindent 8 }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  # Claims are never deleted with their pods, or `kubectl scale --replicas 0` would erase the cluster.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
