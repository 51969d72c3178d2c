# Prometheus alert rules. Give each cluster a scrape job of its own, with `sillage` in its name.
# Every node reports the consumers and jobs, so a rule on those takes one value for each cluster.
groups:
  - name: sillage-cluster
    rules:
      - alert: SillageNoLeader
        expr: max by (job) (sillage_has_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no leader, and takes no writes. Start a majority of its voters."
      - alert: SillageNotScraped
        expr: up{job=~".*sillage.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics. Check the node, and the scrape's login and CA."
      - alert: SillageDown
        expr: max by (job) (up{job=~".*sillage.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} gives metrics. Check the nodes, and the scrape's login and CA."
      - alert: SillageMemberDown
        expr: min by (job, member) (sillage_member_up and on (job, instance) sillage_has_leader == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} does not answer its peers. Start, replace or remove it."
      - alert: SillageFrequentElections
        expr: max by (job) (increase(sillage_elections_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps changing its leader. Check disks and network, or raise --election-timeout."
      - alert: SillageReplicasDiffer
        expr: max by (job) (sillage_replicas_differ) == 1
        labels: {severity: critical}
        annotations:
          summary: "The members of {{ $labels.job }} differ. Run sillage member compare, and replace the outvoted one."
      - alert: SillageFailedLogins
        expr: sum by (job) (increase(sillage_failed_logins_total[10m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "Many logins to {{ $labels.job }} fail. Look for a client with an old secret, or for guessing."

  - name: sillage-node
    rules:
      - alert: SillageDiskFull
        expr: sillage_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is short of disk, which stops writes if it votes. Free some space."
      - alert: SillageDiskLow
        expr: sillage_disk_free_bytes / sillage_disk_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under 15% of its disk free. Add space, or lower the retention."
      - alert: SillageSlowFsync
        expr: histogram_quantile(0.99, rate(sillage_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Fsyncs on {{ $labels.instance }} take over 250 ms, and commits wait for them. Check its disk."
      - alert: SillageNodeBehind
        expr: sillage_apply_lag_entries > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not keep up with the log. Check its disk and CPU."
      - alert: SillageCertificateExpiring
        expr: sillage_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: "A certificate of {{ $labels.instance }} expires within 14 days, which shuts out peers or callers. Renew it."

  - name: sillage-flow
    rules:
      - alert: SillageCaptureStopped
        expr: max by (job, database) (sillage_capture_stopped) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Capture of {{ $labels.database }} is stopped, so the log grows. Run sillage capture job start."
      - alert: SillageCaptureBehind
        expr: max by (job, database) (sillage_capture_backlog_bytes) > 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Capture of {{ $labels.database }} is over 1 GiB behind. See sillage capture job show."
      # One node that is cut off sees an old position, and must not raise these.
      - alert: SillageConsumerBehind
        expr: >-
          min by (job, database, consumer) (sillage_consumer_lag_seconds and on (job, instance) sillage_has_leader == 1) > 900
          unless max by (job, database, consumer) (sillage_consumer_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} is over 15 minutes behind. Check the program that reads for it."
      - alert: SillageConsumerExpiring
        expr: >-
          max by (job, database, consumer) (sillage_consumer_expiry_seconds and on (job, instance) sillage_has_leader == 1) < 86400
          and max by (job, database, consumer) (sillage_consumer_lag_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} loses unread changes within a day. Let it read, or raise --max-hold."
      - alert: SillageConsumerExpired
        expr: max by (job, database, consumer) (sillage_consumer_expired) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} has lost its place. sillage consumer list gives the way back."
      - alert: SillageConsumerAtGap
        expr: max by (job, database, consumer) (sillage_consumer_at_gap) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} waits at a gap. sillage status says what its source missed."
      - alert: SillageTopicBlocked
        expr: max by (job, database, topic) (sillage_topic_blocked) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} gets no more records. sillage status gives the cause."
      - alert: SillageJobStopped
        expr: max by (job, database, kind, name) (sillage_job_state{state="stopped"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} has stopped. sillage status gives the cause."
      - alert: SillageSyncBlocked
        expr: max by (job, database, name) (sillage_job_state{state="blocked"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The sync {{ $labels.name }} makes no progress. sillage status says who holds it up."
      # A job that keeps failing goes back and forth between these states.
      - alert: SillageJobFailing
        expr: max by (job, database, kind, name) (sillage_job_state{state=~"retrying|starting|blocked"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} keeps failing. sillage status gives the cause."
      - alert: SillageSourceBehind
        expr: max by (job, database, name) (sillage_job_lag_seconds{kind="source"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.name }} is over 15 minutes behind. See sillage source list."
      - alert: SillageTableBlocked
        expr: max by (job, database, kind, name) (sillage_job_blocked_tables) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} cannot keep a table in step. sillage status gives the cause."
      - alert: SillageSourceSlotLarge
        expr: max by (job, database, name) (sillage_source_slot_bytes) > 10 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "PostgreSQL keeps over 10 GiB of WAL for the source {{ $labels.name }}. Check its free disk."
      - alert: SillageSourcePaused
        expr: max by (job, database, name) (sillage_job_state{kind="source", state="paused"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.name }} is paused, so PostgreSQL's WAL grows, or MySQL's binlog expires. Resume or drop it."

  # These read what kube-state-metrics says of the Helm chart's CronJob.
  - name: sillage-backup
    rules:
      # The chart puts backup.maxAge in the starting deadline. Until a run succeeds, there is no
      # time of a success, and the age is that of the CronJob.
      - alert: SillageBackupOld
        expr: >-
          time() - (
            max by (namespace, cronjob) (kube_cronjob_status_last_successful_time{cronjob=~".*sillage.*-backup"})
            or max by (namespace, cronjob) (kube_cronjob_created{cronjob=~".*sillage.*-backup"})
          ) > max by (namespace, cronjob) (kube_cronjob_spec_starting_deadline_seconds)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.cronjob }} has made no good backup within backup.maxAge. Read the log of its last Job."
      # The chart's ServiceMonitor gives the nodes the label backup_cronjob.
      - alert: SillageBackupUnknown
        expr: >-
          group by (namespace, cronjob) (
            label_replace(up{backup_cronjob!=""}, "cronjob", "$1", "backup_cronjob", "(.*)")
            or kube_cronjob_info{cronjob=~".*sillage.*-backup"}
          ) unless on (namespace, cronjob) (
            kube_cronjob_created and on (namespace, cronjob) kube_cronjob_spec_starting_deadline_seconds
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The age of the last backup of {{ $labels.namespace }}/{{ $labels.cronjob }} is unknown. Check that the CronJob exists, and that kube-state-metrics is scraped."
