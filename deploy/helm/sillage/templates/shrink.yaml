{{- $shrinks := lt (int .Values.replicas) (int (include "sillage.formerReplicas" .)) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "sillage.name" . }}-shrink
  labels: {{- include "sillage.labels" . | nindent 4 }}
  annotations:
    # A rollback renders nothing anew, so it cannot know whether it shrinks.
    helm.sh/hook: pre-rollback{{ if $shrinks }},pre-upgrade{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "sillage.releaseLabels" . | nindent 8 }}
    spec: {{- include "sillage.scriptPod" (list . "shrink") | nindent 6 }}
