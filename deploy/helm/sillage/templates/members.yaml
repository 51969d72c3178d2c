{{- $name := include "sillage.name" . }}
{{- $replicas := int .Values.replicas }}
{{- $former := int (include "sillage.formerReplicas" .) }}
{{- /* This holds even if hooks are skipped. Only the step from 2 to 1 rests on the hook. */}}
{{- $majority := add1 (div $former 2) }}
{{- if and (lt $replicas $majority) (gt $former 2) }}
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
