apiVersion: v1
kind: Pod
metadata:
  name: {{ include "sillage.name" . }}-test
  labels: {{- include "sillage.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec: {{- include "sillage.scriptPod" (list . "test") | nindent 2 }}
