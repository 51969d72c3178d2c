{{- if .Values.serviceMonitor.enabled }}
{{- $login := required "set serviceMonitor.loginSecret to a Secret with the username and password of a member of the role monitor" .Values.serviceMonitor.loginSecret }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "sillage.name" . }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "sillage.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  # The headless Service also lists the pods that are not ready.
  selector:
    matchLabels:
      {{- include "sillage.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    - port: api
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      basicAuth:
        username: {name: {{ quote $login }}, key: username}
        password: {name: {{ quote $login }}, key: password}
      tlsConfig:
        serverName: {{ include "sillage.host" . }}
        ca:
          secret: {name: {{ include "sillage.tlsSecret" . | quote }}, key: ca.crt}
      # The alerts and the dashboard tell clusters apart by their job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ .Release.Namespace }}/{{ include "sillage.name" . }}}
        {{- if (.Values.backup).schedule }}
        # By this, an alert knows that the CronJob's metrics should be there.
        - {action: replace, targetLabel: backup_cronjob, replacement: {{ include "sillage.backupName" . }}}
        {{- end }}
{{- end }}
