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

{{/* The alerts find the CronJob by this name: it has `sillage` in it, and ends with `-backup`. */}}
{{- define "sillage.backupName" -}}
{{- $name := include "sillage.name" . -}}
{{- $name = printf (ternary "%s-backup" "%s-sillage-backup" (contains "sillage" $name)) $name -}}
{{- if gt (len $name) 52 -}}
{{- fail (printf "%s is over the 52 characters of a CronJob's name; set a shorter fullnameOverride" $name) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{/* Empty is the namespace's default account. After --reuse-values, a newer value can be absent. */}}
{{- define "sillage.nodeAccount" -}}
{{- with .Values.serviceAccount -}}
{{ ternary .existing (include "sillage.name" $) (empty .annotations) }}
{{- end -}}
{{- end -}}

{{- define "sillage.backupAccount" -}}
{{- with .Values.backup.serviceAccount -}}
{{ ternary .existing (include "sillage.backupName" $) (empty .annotations) }}
{{- end -}}
{{- end -}}

{{/* Takes a duration of the schema, such as 26h. */}}
{{- define "sillage.seconds" -}}
{{ mul (regexFind "^[0-9]+" .) (get (dict "m" 60 "h" 3600 "d" 86400) (trunc -1 .)) }}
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

{{- define "sillage.backupLabels" -}}
{{ include "sillage.releaseLabels" . }}
app.kubernetes.io/component: backup
{{- end -}}

{{- define "sillage.labels" -}}
{{ include "sillage.releaseLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}
