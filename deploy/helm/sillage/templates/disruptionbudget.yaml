{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sillage.name" . }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "sillage.nodeLabels" . | nindent 6 }}
{{- end }}
