{{- if (.Values.backup).schedule }}
{{- $backup := .Values.backup }}
{{- if not (regexMatch `^(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|[-*?/,0-9A-Za-z]+( +[-*?/,0-9A-Za-z]+){4})$` $backup.schedule) }}
{{- fail (printf "backup.schedule is %q; set it to five cron fields, such as \"0 3 * * *\", or to a name such as @daily" $backup.schedule) }}
{{- end }}
{{- $destination := $backup.destination }}
{{- $claim := "" }}
{{- if regexMatch `^pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?/?$` $destination }}
{{- $claim = $destination | trimPrefix "pvc://" | trimSuffix "/" }}
{{- $destination = "/backups/" }}
{{- else if not (regexMatch `^s3://[^/\s]+/([^/]+/)*$` $destination) }}
{{- fail (printf "backup.destination is %q; set it to s3://BUCKET/PREFIX/, with the last slash, or to pvc://CLAIM" $destination) }}
{{- end }}
{{- $args := list "backup" $destination }}
{{- with $backup.keep }}
{{- $args = concat $args (list "--keep" (toString (int64 .))) }}
{{- end }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "sillage.backupName" . }}
  labels: {{- include "sillage.labels" . | nindent 4 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: {{ quote $backup.timeZone }}
  concurrencyPolicy: Forbid
  # A missed run is made up for. The alerts read maxAge from this field, as kube-state-metrics
  # exports it by default, and no labels or annotations.
  startingDeadlineSeconds: {{ include "sillage.seconds" $backup.maxAge }}
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      labels: {{- include "sillage.backupLabels" . | nindent 8 }}
    spec:
      activeDeadlineSeconds: {{ include "sillage.seconds" $backup.timeout }}
      # The waits between these add up to over two minutes, which outlasts a node's restart.
      backoffLimit: 4
      # A pod that is evicted must be gone before the next one starts.
      podReplacementPolicy: Failed
      template:
        metadata:
          labels: {{- include "sillage.backupLabels" . | nindent 12 }}
        spec:
          {{- include "sillage.pod" . | nindent 10 }}
          {{- with include "sillage.backupAccount" . }}
          serviceAccountName: {{ quote . }}
          {{- end }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "sillage.container" . | nindent 14 }}
              args: {{ toJson $args }}
              {{- with $backup.existingSecret }}
              envFrom:
                - secretRef: {name: {{ quote . }}}
              {{- end }}
              env:
                {{- include "sillage.loginEnv" . | nindent 16 }}
                - {name: SILLAGE_ENDPOINTS, value: "{{ include "sillage.host" . }}:7400"}
                {{- with $backup.extraEnv }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
              resources: {{- toYaml $backup.resources | nindent 16 }}
              volumeMounts:
                - {name: tls, mountPath: /etc/sillage/tls, readOnly: true}
                {{- if $claim }}
                - {name: backups, mountPath: /backups}
                {{- end }}
                {{- with $backup.extraVolumeMounts }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
          volumes:
            {{- include "sillage.tlsVolume" . | nindent 12 }}
            {{- with $claim }}
            - {name: backups, persistentVolumeClaim: {claimName: {{ quote . }}}}
            {{- end }}
            {{- with $backup.extraVolumes }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
{{- end }}
