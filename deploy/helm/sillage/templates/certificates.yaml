{{- if not .Values.tls.existingSecret }}
{{- $name := include "sillage.name" . }}
{{- $host := include "sillage.host" . }}
{{- $days := 3650 }}

{{- $ca := dict }}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name)).data }}
{{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- $ca = genCA (printf "%s CA" $host) $days }}
{{- end }}

{{- /* The wildcard fits the pods of any count. */}}
{{- $hosts := list "sillage-peer" "localhost" $name (printf "%s.%s" $name .Release.Namespace) $host }}
{{- $hosts = append $hosts (printf "%s.%s" $host .Values.clusterDomain) }}
{{- $hosts = append $hosts (printf "*.%s" (include "sillage.peerDomain" .)) }}
{{- $hosts = concat $hosts .Values.tls.extraHosts }}
{{- $ips := concat (list "127.0.0.1" "::1") .Values.tls.extraIPs }}

{{- $issuedFor := list $hosts $ips $ca.Cert | toJson | sha256sum }}
{{- $former := lookup "v1" "Secret" .Release.Namespace (include "sillage.tlsSecret" .) }}
{{- $data := $former.data }}
{{- if ne $issuedFor (dig "metadata" "annotations" "checksum/issued-for" "" $former) }}
{{- $new := genSignedCert $name $ips $hosts $days $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) }}
{{- end }}
# No pod mounts the CA's key. It is kept to sign for new names, so that clients need no new CA.
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}-ca
  labels: {{- include "sillage.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "sillage.tlsSecret" . }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
  annotations:
    checksum/issued-for: {{ quote $issuedFor }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
