apiVersion: v1
kind: Service
metadata:
  name: {{ include "sillage.name" . }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sillage.nodeLabels" . | nindent 4 }}
  ports:
    - {name: api, port: 7400, targetPort: api}
    - {name: sql, port: 7432, targetPort: sql}
    - {name: kafka, port: 9092, targetPort: kafka}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sillage.name" . }}-peers
  labels:
    {{- include "sillage.labels" . | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  # No pod is ready before they have found each other.
  publishNotReadyAddresses: true
  selector: {{- include "sillage.nodeLabels" . | nindent 4 }}
  ports:
    - {name: api, port: 7400, targetPort: api}
    - {name: peer, port: 7401, targetPort: peer}
    - {name: kafka, port: 9092, targetPort: kafka}
