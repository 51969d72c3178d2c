{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sillage.name" . }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sillage.nodeLabels" . | nindent 6 }}
  # Egress stays open, as sources and syncs call other databases.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7401}]
      from:
        - podSelector:
            matchLabels: {{- include "sillage.nodeLabels" . | nindent 14 }}
    - ports: [{port: 7400}, {port: 7432}, {port: 9092}]
      from:
        - podSelector:
            matchLabels: {{- include "sillage.releaseLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
