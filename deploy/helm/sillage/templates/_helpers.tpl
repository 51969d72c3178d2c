{{- define "sillage.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sillage" .Release.Name) (contains "sillage" .Release.Name) -}}
{{- $name = default $name .Values.fullnameOverride -}}
{{- /* A pod's revision label adds 11 characters, and holds 63. */ -}}
{{- if or (gt (len $name) 52) (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) -}}
{{- fail (printf "%s cannot name a StatefulSet and its Service; set fullnameOverride to a letter and up to 51 more letters, digits and dashes" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "sillage.host" -}}
{{ include "sillage.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "sillage.peerDomain" -}}
{{ include "sillage.name" . }}-peers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "sillage.authSecret" -}}
{{ default (printf "%s-admin" (include "sillage.name" .)) .Values.auth.existingSecret }}
{{- end -}}

{{- define "sillage.tlsSecret" -}}
{{ default (printf "%s-tls" (include "sillage.name" .)) .Values.tls.existingSecret }}
{{- end -}}

{{/* The count before this upgrade. That of the StatefulSet would be wrong after a `kubectl scale`. */}}
{{- define "sillage.formerReplicas" -}}
{{- $members := lookup "v1" "ConfigMap" .Release.Namespace (printf "%s-members" (include "sillage.name" .)) -}}
{{- dig "data" "replicas" .Values.replicas $members -}}
{{- end -}}

{{- define "sillage.releaseLabels" -}}
app.kubernetes.io/name: sillage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sillage.nodeLabels" -}}
{{ include "sillage.releaseLabels" . }}
app.kubernetes.io/component: node
{{- end -}}

{{- define "sillage.labels" -}}
{{ include "sillage.releaseLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}
