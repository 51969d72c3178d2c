//! The metrics, in Prometheus's text format. Every name is described even while it has no series.

use prometheus::{CounterVec, Encoder, GaugeVec, Opts, TextEncoder, core::Collector};
use sillage_proto::{Error, Lsn, Reason, Result, v1::*};

use super::{Monitor, seconds};
use crate::meters::METERS;

const INSTANCE: [&str; 2] = ["database", "capture_instance"];
const CONSUMER: [&str; 2] = ["database", "consumer"];
const JOB: [&str; 3] = ["database", "kind", "name"];
const STATES: [JobState; 8] = [
    JobState::Starting,
    JobState::Copying,
    JobState::Following,
    JobState::Retrying,
    JobState::Paused,
    JobState::Stopped,
    JobState::Healing,
    JobState::Blocked,
];

#[derive(Default)]
struct Sheet(Vec<u8>);

type Written = prometheus::Result<()>;

impl Sheet {
    /// A counter if its name ends in `_total`, and otherwise a gauge.
    fn add<'a, const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        labels: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Written {
        let (options, is_counter) =
            (Opts::new(name, help).namespace("sillage"), name.ends_with("_total"));
        let families = if is_counter {
            let all = CounterVec::new(options, &labels)?;
            series
                .into_iter()
                .for_each(|(labels, value)| all.with_label_values(&labels).inc_by(value));
            all.collect()
        } else {
            let all = GaugeVec::new(options, &labels)?;
            series
                .into_iter()
                .for_each(|(labels, value)| all.with_label_values(&labels).set(value));
            all.collect()
        };
        if families.iter().all(|family| family.get_metric().is_empty()) {
            let kind = if is_counter { "counter" } else { "gauge" };
            self.0.extend(
                format!("# HELP sillage_{name} {help}\n# TYPE sillage_{name} {kind}\n").bytes(),
            );
            return Ok(());
        }
        TextEncoder.encode(&families, &mut self.0)
    }

    fn one(&mut self, about: (&str, &str), value: impl Into<Option<f64>>) -> Written {
        self.add(about, [], value.into().map(|value| ([], value)))
    }

    fn instances(&mut self, databases: &[DatabaseOverview]) -> Written {
        let each = |value: fn(&Instance) -> u64| {
            databases.iter().flat_map(move |database| {
                database.instances.iter().flat_map(|one| &one.instance).filter_map(move |one| {
                    Some(([&*database.name, &*one.schema.as_ref()?.instance], value(one) as f64))
                })
            })
        };
        self.add(
            ("instance_retained_changes", "Changes that an instance keeps."),
            INSTANCE,
            each(|one| one.changes),
        )?;
        self.add(
            ("instance_retained_bytes", "Disk that those take on this node."),
            INSTANCE,
            each(|one| one.bytes),
        )
    }

    fn consumers(&mut self, databases: &[DatabaseOverview]) -> Written {
        let mut add = |about, value: fn(&Consumer) -> Option<f64>| {
            let series = databases.iter().flat_map(|database| {
                database
                    .consumers
                    .iter()
                    .filter_map(move |each| Some(([&*database.name, &*each.name], value(each)?)))
            });
            self.add(about, CONSUMER, series)
        };
        add(("consumer_lag_changes", "Changes after a consumer's position."), |one| {
            Some(one.lag_changes as f64)
        })?;
        add(("consumer_lag_seconds", "Age of the oldest of those."), |one| {
            Some(seconds(one.lag_time))
        })?;
        add(
            ("consumer_expiry_seconds", "Time until that is removed for its age, if there is one."),
            |one| one.expires_in.map(|left| seconds(Some(left))),
        )?;
        add(("consumer_expired", "1 if a consumer has lost its place."), |one| {
            Some(f64::from(!one.problem.is_empty() && one.gap.is_none()))
        })?;
        add(
            ("consumer_at_gap", "1 if a consumer waits at a gap that it has not accepted."),
            |one| Some(one.gap.is_some().into()),
        )?;
        add(("consumer_paused", "1 if a consumer is paused."), |one| Some(one.paused.into()))
    }

    fn topics(&mut self, databases: &[DatabaseOverview]) -> Written {
        let mut add = |about, value: fn(&Topic) -> f64| {
            let series = databases.iter().flat_map(|database| {
                database
                    .topics
                    .iter()
                    .map(move |topic| ([&*database.name, &*topic.name], value(topic)))
            });
            self.add(about, ["database", "topic"], series)
        };
        add(("topic_retained_records", "Records that a topic keeps."), |topic| {
            topic.records as f64
        })?;
        add(("topic_blocked", "1 if a topic ends at a gap, or has another problem."), |topic| {
            f64::from(!topic.problem.is_empty())
        })
    }

    fn jobs(&mut self, entries: &[list_jobs_response::Entry]) -> Written {
        let jobs = Vec::from_iter(entries.iter().filter_map(|entry| {
            let (job, status) = entry.job.as_ref().zip(entry.status.as_ref())?;
            let kind =
                if matches!(job.kind, Some(job::Kind::Source(_))) { "source" } else { "sync" };
            Some(([&*job.database, kind, &*job.name], status))
        }));
        let names =
            STATES.map(|state| state.as_str_name().trim_start_matches("JOB_STATE_").to_lowercase());
        let states = jobs.iter().flat_map(|&([database, kind, job], status)| {
            let states = STATES.iter().zip(&names);
            states.map(move |(state, name)| {
                ([database, kind, job, &**name], f64::from(status.state() == *state))
            })
        });
        self.add(
            ("job_state", "1 for the state that a source or a sync is in."),
            ["database", "kind", "name", "state"],
            states,
        )?;
        let mut add = |about, value: fn(&JobStatus) -> Option<f64>| {
            self.add(
                about,
                JOB,
                jobs.iter().filter_map(|(labels, status)| Some((*labels, value(status)?))),
            )
        };
        add(
            ("job_rows_total", "Rows that a job has copied or changed since it started."),
            |job| Some(job.rows as f64),
        )?;
        add(("job_lag_seconds", "Age of a job's last commit, while more wait."), |job| {
            Some(seconds(job.lag_time))
        })?;
        add(("job_blocked_tables", "Tables that a job cannot bring in step now."), |job| {
            let blocked = job.tables.iter().filter(|table| table.state() == TableState::Blocked);
            Some(blocked.count() as f64)
        })?;
        add(("source_slot_bytes", "WAL that PostgreSQL keeps for a source's slot."), |job| {
            Some(job.slot_bytes? as f64)
        })
    }

    fn cluster(&mut self, cluster: &GetStatusResponse) -> Written {
        self.one(
            ("is_leader", "1 if this node leads."),
            f64::from(cluster.leader.as_ref() == Some(&cluster.node)),
        )?;
        self.one(
            ("has_leader", "1 if this node knows a leader."),
            f64::from(cluster.leader.is_some()),
        )?;
        self.one(("raft_term", "This node's Raft term."), cluster.term as f64)?;
        let members =
            cluster.nodes.iter().map(|node| ([&*node.name], f64::from(node.report.is_some())));
        self.add(("member_up", "1 if a member answers this node."), ["member"], members)?;
        let differ =
            cluster.comparison.as_ref().is_some_and(|last| last.verdict() == Verdict::Different);
        self.one(
            ("replicas_differ", "1 if the members' data differed when last compared."),
            f64::from(differ),
        )?;
        let each = |value: fn(&CaptureProgress) -> f64| {
            cluster.captures.iter().map(move |one| ([&*one.database], value(one)))
        };
        self.add(
            ("capture_backlog_bytes", "Log that a database's capture job has yet to read."),
            ["database"],
            each(|one| one.backlog_bytes as f64),
        )?;
        self.add(
            ("capture_stopped", "1 if a database's capture job is stopped."),
            ["database"],
            each(|one| one.job.is_some_and(|job| job.stopped).into()),
        )
    }
}

impl Monitor {
    fn own_metrics(&self, sheet: &mut Sheet) -> Written {
        let (node, disk) = (&self.node, rustix::fs::statvfs(&self.data).ok());
        let (committed, report) =
            (node.raft.status().committed, node.membership.greeting().report.unwrap_or_default());
        let behind = |lsn: Lsn| committed.saturating_sub(lsn.index()) as f64;
        sheet.add(
            ("build_info", "The release that this node runs."),
            ["version"],
            [([&*report.version], 1.0)],
        )?;
        sheet.one(
            ("apply_lag_entries", "Committed entries that the tables lack."),
            behind(node.reads.own_view().lsn),
        )?;
        sheet.one(
            ("log_reader_lag_entries", "Committed entries that the log reader has yet to read."),
            behind(node.reads.changes.frontier()),
        )?;
        sheet.one(("log_bytes", "Size of the Raft log."), report.log_bytes as f64)?;
        sheet.one(
            ("memory_budget_bytes", "The memory that callers and jobs can draw on."),
            node.memory.bytes() as f64,
        )?;
        sheet.one(("memory_used_bytes", "How much of it they hold."), node.memory.used() as f64)?;
        let bytes = |blocks: fn(&rustix::fs::StatVfs) -> u64| {
            disk.as_ref().map(|disk| blocks(disk) as f64 * disk.f_frsize as f64)
        };
        sheet.one(
            ("disk_size_bytes", "Size of the data folder's file system."),
            bytes(|disk| disk.f_blocks),
        )?;
        sheet.one(
            ("disk_free_bytes", "Free space there, beside the reserve."),
            bytes(|disk| disk.f_bavail),
        )?;
        sheet
            .one(("disk_full", "1 if this node is short of disk."), f64::from(report.disk_full))?;
        sheet.one(
            (
                "certificate_expiry_timestamp_seconds",
                "When the first of this node's certificates expires.",
            ),
            report.certificate_expire_time.map(|end| end.seconds as f64),
        )?;
        TextEncoder.encode(&METERS.collect(), &mut sheet.0)
    }

    pub async fn metrics(&self) -> Result<Vec<u8>> {
        let (cluster, jobs, flow) = tokio::join!(self.status(), self.list_jobs(), self.flow(None));
        let (flow, mut sheet) = (flow?, Sheet::default());
        let totals = flow
            .totals
            .values()
            .map(|total| ([&*total.database, &*total.instance], total.changes as f64));
        (self.own_metrics(&mut sheet))
            .and(sheet.cluster(&cluster))
            .and(sheet.add(
                ("instance_changes_total", "Changes that an instance has captured."),
                INSTANCE,
                totals,
            ))
            .and(sheet.instances(&flow.databases))
            .and(sheet.consumers(&flow.databases))
            .and(sheet.topics(&flow.databases))
            .and(sheet.jobs(&jobs))
            .map_err(|cause| {
                Error::new(Reason::Internal, format!("cannot write the metrics: {cause}"))
            })?;
        Ok(sheet.0)
    }
}
