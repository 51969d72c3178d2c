{{- $name := include "sillage.name" . }}
{{- $replicas := int .Values.replicas }}
{{- $former := int (include "sillage.formerReplicas" .) }}
{{- $majority := add1 (div $former 2) }}
{{- if lt $replicas $majority }}
{{- fail (printf "%d of %d members are no majority; lower replicas to %d first" $replicas $former $majority) }}
{{- end }}
{{- $founders := list }}
{{- range until $replicas }}
{{- $founders = append $founders (printf "%s-%d=%s-%d.%s:7401" $name . $name . (include "sillage.peerDomain" $)) }}
{{- end }}
# The count is kept out of the pod template, so that scaling restarts no pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-members
  labels: {{- include "sillage.labels" . | nindent 4 }}
data:
  replicas: {{ $replicas | quote }}
  initial-cluster: {{ join "," $founders | quote }}
