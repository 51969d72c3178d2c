{{- if not .Values.auth.existingSecret }}
{{- $name := include "sillage.authSecret" . }}
{{- $former := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and are of no use without it.
    helm.sh/resource-policy: keep
data:
  password: {{ dig "data" "password" (randAlphaNum 32 | b64enc) $former | quote }}
{{- end }}
