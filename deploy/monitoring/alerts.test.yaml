# Each alert is silent at first, and then fires for exactly one subject.
rule_files: [alerts.yaml]
tests:
  - name: SillageNoLeader, one node with no leader is not enough
    interval: 1m
    input_series:
      - {series: 'sillage_has_leader{job="sillage", instance="n1"}', values: 1x9 0x9}
      - {series: 'sillage_has_leader{job="sillage", instance="n2"}', values: 0x20}
    alert_rule_test:
      - {alertname: SillageNoLeader, eval_time: 10m}
      - alertname: SillageNoLeader
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: sillage, severity: critical}
            exp_annotations:
              summary: sillage has no leader, and takes no writes. Start a majority of its voters.

  - name: SillageNotScraped, other programs are left alone
    interval: 1m
    input_series:
      - {series: 'up{job="sillage", instance="n1"}', values: 0x9}
      - {series: 'up{job="sillage", instance="n2"}', values: 1x9}
      - {series: 'up{job="other", instance="n3"}', values: 0x9}
    alert_rule_test:
      - {alertname: SillageNotScraped, eval_time: 4m}
      - alertname: SillageNotScraped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: warning}
            exp_annotations:
              summary: n1 gives no metrics. Check the node, and the scrape's login and CA.

  - name: SillageDown, one node down is not enough
    interval: 1m
    input_series:
      - {series: 'up{job="sillage", instance="n1"}', values: 1x9 0x9}
      - {series: 'up{job="sillage", instance="n2"}', values: 0x20}
      - {series: 'up{job="other", instance="n3"}', values: 0x20}
    alert_rule_test:
      - {alertname: SillageDown, eval_time: 11m}
      - alertname: SillageDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: sillage, severity: critical}
            exp_annotations:
              summary: No node of sillage gives metrics. Check the nodes, and the scrape's login and CA.

  - name: SillageMemberDown, a node that is cut off does not blame the others
    interval: 1m
    input_series:
      - {series: 'sillage_has_leader{job="sillage", instance="n1"}', values: 1x60}
      - {series: 'sillage_has_leader{job="sillage", instance="n2"}', values: 0x60}
      - {series: 'sillage_member_up{job="sillage", instance="n1", member="n1"}', values: 1x9}
      - {series: 'sillage_member_up{job="sillage", instance="n1", member="n2"}', values: 0x9}
      - {series: 'sillage_member_up{job="sillage", instance="n2", member="n1"}', values: 0x9}
    alert_rule_test:
      - {alertname: SillageMemberDown, eval_time: 4m}
      - alertname: SillageMemberDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: sillage, member: n2, severity: warning}
            exp_annotations:
              summary: n2 does not answer its peers. Start, replace or remove it.

  - name: SillageFrequentElections, a rolling restart is not enough
    interval: 1m
    input_series:
      - {series: 'sillage_elections_total{job="sillage", instance="n1"}', values: 1+1x5 6x15 6+2x10}
    alert_rule_test:
      - {alertname: SillageFrequentElections, eval_time: 15m}
      - alertname: SillageFrequentElections
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: sillage, severity: warning}
            exp_annotations:
              summary: sillage keeps changing its leader. Check disks and network, or raise --election-timeout.

  - name: SillageReplicasDiffer, one node's word is enough
    interval: 1m
    input_series:
      - {series: 'sillage_replicas_differ{job="sillage", instance="n1"}', values: 0 0 1}
      - {series: 'sillage_replicas_differ{job="sillage", instance="n2"}', values: 0 0 0}
    alert_rule_test:
      - {alertname: SillageReplicasDiffer, eval_time: 1m}
      - alertname: SillageReplicasDiffer
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: sillage, severity: critical}
            exp_annotations:
              summary: The members of sillage differ. Run sillage member compare, and replace the outvoted one.

  - name: SillageFailedLogins, the nodes' counts add up
    interval: 1m
    input_series:
      - {series: 'sillage_failed_logins_total{job="sillage", instance="n1"}', values: 0x10 0+2x10}
      - {series: 'sillage_failed_logins_total{job="sillage", instance="n2"}', values: 0x10 0+2x10}
    alert_rule_test:
      - {alertname: SillageFailedLogins, eval_time: 12m}
      - alertname: SillageFailedLogins
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: sillage, severity: warning}
            exp_annotations:
              summary: Many logins to sillage fail. Look for a client with an old secret, or for guessing.

  - name: SillageDiskFull, it fires at once
    interval: 1m
    input_series:
      - {series: 'sillage_disk_full{job="sillage", instance="n1"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: SillageDiskFull, eval_time: 1m}
      - alertname: SillageDiskFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: critical}
            exp_annotations:
              summary: n1 is short of disk, which stops writes if it votes. Free some space.

  - name: SillageDiskLow, the share counts
    interval: 1m
    input_series:
      - {series: 'sillage_disk_free_bytes{job="sillage", instance="n1"}', values: 14x20}
      - {series: 'sillage_disk_size_bytes{job="sillage", instance="n1"}', values: 100x20}
      - {series: 'sillage_disk_free_bytes{job="sillage", instance="n2"}', values: 14x20}
      - {series: 'sillage_disk_size_bytes{job="sillage", instance="n2"}', values: 90x20}
    alert_rule_test:
      - {alertname: SillageDiskLow, eval_time: 9m}
      - alertname: SillageDiskLow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: warning}
            exp_annotations:
              summary: n1 has under 15% of its disk free. Add space, or lower the retention.

  - name: SillageSlowFsync, the tail counts
    interval: 1m
    input_series:
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n1", le="0.1"}', values: 0+90x20}
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n1", le="1"}', values: 0+100x20}
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n1", le="+Inf"}', values: 0+100x20}
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n2", le="0.1"}', values: 0+100x20}
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n2", le="1"}', values: 0+100x20}
      - {series: 'sillage_fsync_duration_seconds_bucket{job="sillage", instance="n2", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: SillageSlowFsync, eval_time: 9m}
      - alertname: SillageSlowFsync
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: warning}
            exp_annotations:
              summary: Fsyncs on n1 take over 250 ms, and commits wait for them. Check its disk.

  - name: SillageNodeBehind, a short lag passes
    interval: 1m
    input_series:
      - {series: 'sillage_apply_lag_entries{job="sillage", instance="n1"}', values: 5000x20}
      - {series: 'sillage_apply_lag_entries{job="sillage", instance="n2"}', values: 5000x5 10x15}
    alert_rule_test:
      - {alertname: SillageNodeBehind, eval_time: 9m}
      - alertname: SillageNodeBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: warning}
            exp_annotations:
              summary: n1 does not keep up with the log. Check its disk and CPU.

  - name: SillageCertificateExpiring, more than 14 days are enough
    interval: 1m
    input_series:
      - {series: 'sillage_certificate_expiry_timestamp_seconds{job="sillage", instance="n1"}', values: 1209900x9}
      - {series: 'sillage_certificate_expiry_timestamp_seconds{job="sillage", instance="n2"}', values: 63072000x9}
    alert_rule_test:
      - {alertname: SillageCertificateExpiring, eval_time: 4m}
      - alertname: SillageCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: sillage, instance: n1, severity: critical}
            exp_annotations:
              summary: A certificate of n1 expires within 14 days, which shuts out peers or callers. Renew it.

  - name: SillageCaptureStopped, a short stop passes
    interval: 1m
    input_series:
      - {series: 'sillage_capture_stopped{job="sillage", instance="n1", database="main"}', values: 1x40}
      - {series: 'sillage_capture_stopped{job="sillage", instance="n1", database="shop"}', values: 0x40}
    alert_rule_test:
      - {alertname: SillageCaptureStopped, eval_time: 29m}
      - alertname: SillageCaptureStopped
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, severity: warning}
            exp_annotations:
              summary: Capture of main is stopped, so the log grows. Run sillage capture job start.

  - name: SillageCaptureBehind, a small backlog passes
    interval: 1m
    input_series:
      - {series: 'sillage_capture_backlog_bytes{job="sillage", instance="n1", database="main"}', values: 2000000000x20}
      - {series: 'sillage_capture_backlog_bytes{job="sillage", instance="n1", database="shop"}', values: 1000000000x20}
    alert_rule_test:
      - {alertname: SillageCaptureBehind, eval_time: 9m}
      - alertname: SillageCaptureBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, severity: warning}
            exp_annotations:
              summary: Capture of main is over 1 GiB behind. See sillage capture job show.

  - name: SillageConsumerBehind, not for a paused one, nor on the word of a node that is cut off
    interval: 1m
    input_series:
      - {series: 'sillage_has_leader{job="sillage", instance="n1"}', values: 1x60}
      - {series: 'sillage_has_leader{job="sillage", instance="n2"}', values: 0x60}
      - {series: 'sillage_consumer_lag_seconds{job="sillage", instance="n1", database="main", consumer="slow"}', values: 0+60x30}
      - {series: 'sillage_consumer_paused{job="sillage", instance="n1", database="main", consumer="slow"}', values: 0x30}
      - {series: 'sillage_consumer_lag_seconds{job="sillage", instance="n1", database="main", consumer="paused"}', values: 0+60x30}
      - {series: 'sillage_consumer_paused{job="sillage", instance="n1", database="main", consumer="paused"}', values: 1x30}
      - {series: 'sillage_consumer_lag_seconds{job="sillage", instance="n2", database="main", consumer="fast"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: SillageConsumerBehind, eval_time: 20m}
      - alertname: SillageConsumerBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, consumer: slow, severity: warning}
            exp_annotations:
              summary: slow is over 15 minutes behind. Check the program that reads for it.

  - name: SillageConsumerExpiring, not for one that keeps up with a short retention
    interval: 1m
    input_series:
      - {series: 'sillage_has_leader{job="sillage", instance="n1"}', values: 1x60}
      - {series: 'sillage_has_leader{job="sillage", instance="n2"}', values: 0x60}
      - {series: 'sillage_consumer_expiry_seconds{job="sillage", instance="n1", database="main", consumer="slow"}', values: 86700-60x20}
      - {series: 'sillage_consumer_lag_seconds{job="sillage", instance="n1", database="main", consumer="slow"}', values: 500000+60x20}
      - {series: 'sillage_consumer_expiry_seconds{job="sillage", instance="n1", database="main", consumer="fast"}', values: 3600x20}
      - {series: 'sillage_consumer_lag_seconds{job="sillage", instance="n1", database="main", consumer="fast"}', values: 1x20}
    alert_rule_test:
      - {alertname: SillageConsumerExpiring, eval_time: 10m}
      - alertname: SillageConsumerExpiring
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, consumer: slow, severity: critical}
            exp_annotations:
              summary: slow loses unread changes within a day. Let it read, or raise --max-hold.

  - name: SillageConsumerExpired, one alert for all nodes
    interval: 1m
    input_series:
      - {series: 'sillage_consumer_expired{job="sillage", instance="n1", database="main", consumer="slow"}', values: 0 0 1x5}
      - {series: 'sillage_consumer_expired{job="sillage", instance="n2", database="main", consumer="slow"}', values: 0 0 1x5}
    alert_rule_test:
      - {alertname: SillageConsumerExpired, eval_time: 2m}
      - alertname: SillageConsumerExpired
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, consumer: slow, severity: critical}
            exp_annotations:
              summary: slow has lost its place. sillage consumer list gives the way back.

  - name: SillageConsumerAtGap
    interval: 1m
    input_series:
      - {series: 'sillage_consumer_at_gap{job="sillage", instance="n1", database="shop", consumer="audit"}', values: 0 0 1x5}
    alert_rule_test:
      - {alertname: SillageConsumerAtGap, eval_time: 2m}
      - alertname: SillageConsumerAtGap
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: sillage, database: shop, consumer: audit, severity: critical}
            exp_annotations:
              summary: audit waits at a gap. sillage status says what its source missed.

  - name: SillageTopicBlocked
    interval: 1m
    input_series:
      - {series: 'sillage_topic_blocked{job="sillage", instance="n1", database="shop", topic="orders"}', values: 0 0 1x5}
    alert_rule_test:
      - {alertname: SillageTopicBlocked, eval_time: 2m}
      - alertname: SillageTopicBlocked
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: sillage, database: shop, topic: orders, severity: critical}
            exp_annotations:
              summary: orders gets no more records. sillage status gives the cause.

  - name: SillageJobStopped, not for a paused one
    interval: 1m
    input_series:
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="reports", state="stopped"}', values: 0 0 1x5}
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="idle", state="paused"}', values: 1x9}
    alert_rule_test:
      - {alertname: SillageJobStopped, eval_time: 2m}
      - alertname: SillageJobStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, kind: sync, name: reports, severity: critical}
            exp_annotations:
              summary: The sync reports has stopped. sillage status gives the cause.

  - name: SillageJobFailing, a new attempt does not reset it
    interval: 1m
    input_series:
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="reports", state="retrying"}', values: 1x4 0 1x9}
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="reports", state="starting"}', values: 0x4 1 0x9}
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="well", state="following"}', values: 1x15}
    alert_rule_test:
      - {alertname: SillageJobFailing, eval_time: 9m}
      - alertname: SillageJobFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, kind: sync, name: reports, severity: warning}
            exp_annotations:
              summary: The sync reports keeps failing. sillage status gives the cause.

  - name: SillageSourceBehind, a sync is left to its consumer's alert
    interval: 1m
    input_series:
      - {series: 'sillage_job_lag_seconds{job="sillage", instance="n1", database="main", kind="source", name="shop"}', values: 1000x9}
      - {series: 'sillage_job_lag_seconds{job="sillage", instance="n1", database="main", kind="sync", name="reports"}', values: 1000x9}
    alert_rule_test:
      - {alertname: SillageSourceBehind, eval_time: 4m}
      - alertname: SillageSourceBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, name: shop, severity: warning}
            exp_annotations:
              summary: The source shop is over 15 minutes behind. See sillage source list.

  - name: SillageSyncBlocked, a short wait passes
    interval: 1m
    input_series:
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="reports", state="blocked"}', values: 1x9}
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="brief", state="blocked"}', values: 1 1 0x7}
    alert_rule_test:
      - {alertname: SillageSyncBlocked, eval_time: 1m}
      - alertname: SillageSyncBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, name: reports, severity: warning}
            exp_annotations:
              summary: The sync reports makes no progress. sillage status says who holds it up.

  - name: SillageTableBlocked, a short block passes
    interval: 1m
    input_series:
      - {series: 'sillage_job_blocked_tables{job="sillage", instance="n1", database="shop", kind="source", name="shop"}', values: 2x20}
      - {series: 'sillage_job_blocked_tables{job="sillage", instance="n1", database="crm", kind="source", name="crm"}', values: 1x5 0x15}
    alert_rule_test:
      - {alertname: SillageTableBlocked, eval_time: 9m}
      - alertname: SillageTableBlocked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, database: shop, kind: source, name: shop, severity: critical}
            exp_annotations:
              summary: The source shop cannot keep a table in step. sillage status gives the cause.

  - name: SillageSourceSlotLarge, a small slot passes
    interval: 1m
    input_series:
      - {series: 'sillage_source_slot_bytes{job="sillage", instance="n1", database="main", kind="source", name="shop"}', values: 11000000000x20}
      - {series: 'sillage_source_slot_bytes{job="sillage", instance="n1", database="main", kind="source", name="small"}', values: 10000000000x20}
    alert_rule_test:
      - {alertname: SillageSourceSlotLarge, eval_time: 9m}
      - alertname: SillageSourceSlotLarge
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, name: shop, severity: warning}
            exp_annotations:
              summary: PostgreSQL keeps over 10 GiB of WAL for the source shop. Check its free disk.

  - name: SillageSourcePaused, a paused sync keeps no WAL
    interval: 1m
    input_series:
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="source", name="shop", state="paused"}', values: 1x70}
      - {series: 'sillage_job_state{job="sillage", instance="n1", database="main", kind="sync", name="reports", state="paused"}', values: 1x70}
    alert_rule_test:
      - {alertname: SillageSourcePaused, eval_time: 59m}
      - alertname: SillageSourcePaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {job: sillage, database: main, name: shop, severity: warning}
            exp_annotations:
              summary: The source shop is paused, so PostgreSQL's WAL grows, or MySQL's binlog expires. Resume or drop it.

  - name: SillageBackupOld, each CronJob has its own limit, and a good backup ends it
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="sillage-backup"}', values: 0x60}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="shop", cronjob="sillage-backup"}', values: 1800x60}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="shop", cronjob="sillage-backup"}', values: 600x49 3000x10}
      - {series: 'kube_cronjob_created{namespace="weekly", cronjob="sillage-backup"}', values: 0x60}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="weekly", cronjob="sillage-backup"}', values: 691200x60}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="weekly", cronjob="sillage-backup"}', values: 600x60}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="other-backup"}', values: 0x60}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="shop", cronjob="other-backup"}', values: 60x60}
      - {series: 'kube_cronjob_status_last_successful_time{namespace="shop", cronjob="other-backup"}', values: 60x60}
    alert_rule_test:
      - {alertname: SillageBackupOld, eval_time: 44m}
      - alertname: SillageBackupOld
        eval_time: 47m
        exp_alerts:
          - exp_labels: {namespace: shop, cronjob: sillage-backup, severity: critical}
            exp_annotations:
              summary: shop/sillage-backup has made no good backup within backup.maxAge. Read the log of its last Job.
      - {alertname: SillageBackupOld, eval_time: 51m}

  - name: SillageBackupOld, none has ever succeeded, as two exporters report
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="sillage-backup", instance="a"}', values: 0x40}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="sillage-backup", instance="b"}', values: 0x40}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="shop", cronjob="sillage-backup", instance="a"}', values: 1800x40}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="shop", cronjob="sillage-backup", instance="b"}', values: 1800x40}
    alert_rule_test:
      - {alertname: SillageBackupOld, eval_time: 34m}
      - alertname: SillageBackupOld
        eval_time: 37m
        exp_alerts:
          - exp_labels: {namespace: shop, cronjob: sillage-backup, severity: critical}
            exp_annotations:
              summary: shop/sillage-backup has made no good backup within backup.maxAge. Read the log of its last Job.

  - name: SillageBackupUnknown, the metrics were never there, and a cluster with no schedule is left alone
    interval: 1m
    input_series:
      - {series: 'up{job="shop/sillage", instance="n1", namespace="shop", backup_cronjob="sillage-backup"}', values: 1x20}
      - {series: 'up{job="shop/sillage", instance="n2", namespace="shop", backup_cronjob="sillage-backup"}', values: 0x20}
      - {series: 'up{job="trial/sillage", instance="n3", namespace="trial"}', values: 1x20}
    alert_rule_test:
      - {alertname: SillageBackupUnknown, eval_time: 14m}
      - alertname: SillageBackupUnknown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, cronjob: sillage-backup, severity: warning}
            exp_annotations:
              summary: The age of the last backup of shop/sillage-backup is unknown. Check that the CronJob exists, and that kube-state-metrics is scraped.

  - name: SillageBackupUnknown, the metrics go away, and another namespace's do not stand in
    interval: 1m
    input_series:
      - {series: 'up{job="shop/sillage", instance="n1", namespace="shop", backup_cronjob="sillage-backup"}', values: 1x30}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="sillage-backup"}', values: 0x9 stale}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="shop", cronjob="sillage-backup"}', values: 1800x9 stale}
      - {series: 'up{job="weekly/sillage", instance="n2", namespace="weekly", backup_cronjob="sillage-backup"}', values: 1x30}
      - {series: 'kube_cronjob_created{namespace="weekly", cronjob="sillage-backup"}', values: 0x30}
      - {series: 'kube_cronjob_spec_starting_deadline_seconds{namespace="weekly", cronjob="sillage-backup"}', values: 691200x30}
    alert_rule_test:
      - {alertname: SillageBackupUnknown, eval_time: 24m}
      - alertname: SillageBackupUnknown
        eval_time: 26m
        exp_alerts:
          - exp_labels: {namespace: shop, cronjob: sillage-backup, severity: warning}
            exp_annotations:
              summary: The age of the last backup of shop/sillage-backup is unknown. Check that the CronJob exists, and that kube-state-metrics is scraped.

  - name: SillageBackupUnknown, the limit is not exported, and the nodes have no label
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_info{namespace="shop", cronjob="sillage-backup"}', values: 1x20}
      - {series: 'kube_cronjob_created{namespace="shop", cronjob="sillage-backup"}', values: 0x20}
      - {series: 'kube_cronjob_info{namespace="shop", cronjob="other-backup"}', values: 1x20}
    alert_rule_test:
      - {alertname: SillageBackupUnknown, eval_time: 14m}
      - alertname: SillageBackupUnknown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: shop, cronjob: sillage-backup, severity: warning}
            exp_annotations:
              summary: The age of the last backup of shop/sillage-backup is unknown. Check that the CronJob exists, and that kube-state-metrics is scraped.
