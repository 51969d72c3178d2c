{{/* What the specs of all pods share. */}}
{{- define "sillage.pod" -}}
automountServiceAccountToken: false
# The links of a Service named sillage would be SILLAGE_* variables, which are settings.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with get $.Values $key }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "sillage.container" -}}
image: {{ required "set image to the one that you built from deploy/Dockerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* With these, the command line in a container is admin, over TLS. */}}
{{- define "sillage.loginEnv" -}}
- {name: SILLAGE_TLS_CA, value: /etc/sillage/tls/ca.crt}
- {name: SILLAGE_TLS_CERT, value: /etc/sillage/tls/tls.crt}
- {name: SILLAGE_TLS_KEY, value: /etc/sillage/tls/tls.key}
- name: SILLAGE_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ include "sillage.authSecret" . | quote }}, key: password}
{{- end -}}

{{- define "sillage.tlsVolume" -}}
- name: tls
  secret: {secretName: {{ include "sillage.tlsSecret" . | quote }}, defaultMode: 288} # 0440
{{- end -}}

{{/* The spec of a pod that runs files/NAME.sh against the Service. Takes (list $ NAME). */}}
{{- define "sillage.scriptPod" -}}
{{- $name := last . -}}
{{- with first . -}}
{{ include "sillage.pod" . }}
restartPolicy: Never
containers:
  - name: {{ $name }}
    {{- include "sillage.container" . | nindent 4 }}
    command: [sh, -c, {{ .Files.Get (printf "files/%s.sh" $name) | quote }}]
    env:
      {{- include "sillage.loginEnv" . | nindent 6 }}
      - {name: SILLAGE_ENDPOINTS, value: "{{ include "sillage.host" . }}:7400"}
      - {name: STATEFUL_SET, value: {{ include "sillage.name" . | quote }}}
      - {name: REPLICAS, value: {{ .Values.replicas | quote }}}
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
    volumeMounts:
      - {name: tls, mountPath: /etc/sillage/tls, readOnly: true}
volumes:
  {{- include "sillage.tlsVolume" . | nindent 2 }}
{{- end -}}
{{- end -}}
