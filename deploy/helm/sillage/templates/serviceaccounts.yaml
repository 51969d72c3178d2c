{{- $accounts := list (list "serviceAccount" .Values.serviceAccount (include "sillage.nodeAccount" .)) }}
{{- if (.Values.backup).schedule }}
{{- $accounts = append $accounts (list "backup.serviceAccount" .Values.backup.serviceAccount (include "sillage.backupAccount" .)) }}
{{- end }}
{{- range $accounts }}
{{- $values := index . 1 }}
{{- if ($values).annotations }}
{{- if $values.existing }}
{{- fail (printf "set %[1]s.existing or %[1]s.annotations, not both: the chart does not change an existing account" (first .)) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ last . }}
  labels: {{- include "sillage.labels" $ | nindent 4 }}
  annotations: {{- toYaml $values.annotations | nindent 4 }}
{{- end }}
{{- end }}
