//! Finds what is failing or at risk in an overview, and says what to do about each.

use std::cmp::Reverse;

use indicatif::HumanCount;
use sillage_connector::problem_from;
use sillage_core::CLOCK_TOLERANCE;
use sillage_log::time;
use sillage_proto::{
    Timestamp, cause_of,
    name::shell_word,
    v1::{
        Severity::{Error, Warning},
        TableState, TableStatus, *,
    },
};

use super::seconds;
use crate::node::now;

/// The lag, in seconds, from which a job is behind.
const JOB_BEHIND: f64 = 60.0;
/// The same for a consumer, which may run in batches.
const CONSUMER_BEHIND: f64 = 900.0;
/// A consumer is at risk once less than this part of its time is left.
const LAST_PART: f64 = 0.25;
/// A shorter jump forward is taken for the time that a node was down or asleep.
const SUSPECT_JUMP: f64 = 7.0 * 86_400.0;
/// How long a rewind of commit time is told of.
const TELL_REWIND: f64 = 3600.0;
const RENEW_BEFORE: f64 = 14.0 * 86_400.0;

/// How many of a source's blocked tables are listed, and of a database's topics.
const MOST_TABLES: usize = 10;

/// Collects the problems of one thing.
struct About<'a> {
    list: &'a mut Vec<Problem>,
    subject: Subject,
    database: &'a str,
    name: &'a str,
}

impl About<'_> {
    fn add(&mut self, severity: Severity, cause: impl Into<String>, remedy: impl Into<String>) {
        self.list.push(Problem {
            severity: severity.into(),
            subject: self.subject.into(),
            database: self.database.into(),
            name: self.name.into(),
            cause: cause.into(),
            remedy: remedy.into(),
        });
    }

    /// Adds a job's last error. `otherwise` is the remedy if the message names none.
    fn add_message(&mut self, message: &str, otherwise: &str) {
        let problem = problem_from(message, otherwise);
        self.add(Error, problem.cause, problem.fix);
    }

    fn command(&self, words: &str) -> String {
        let name = Some(self.name).filter(|name| !name.is_empty());
        let name = name.map(|name| format!(" {}", shell_word(name))).unwrap_or_default();
        format!("`sillage {words}{name} --database {}`", shell_word(self.database))
    }
}

/// The worst come first.
pub fn find(cluster: &GetStatusResponse, databases: &[DatabaseOverview]) -> Vec<Problem> {
    let mut all = Vec::new();
    let list = &mut all;
    of_cluster(About { list, subject: Subject::Cluster, database: "", name: "" }, cluster);
    for node in &cluster.nodes {
        of_node(
            About { list, subject: Subject::Node, database: "", name: &node.name },
            node,
            cluster.leader.is_some(),
        );
        of_clock(
            About { list, subject: Subject::Node, database: "", name: &node.name },
            node,
            cluster,
        );
    }
    for capture in cluster.captures.iter().filter(|one| one.job.is_some_and(|job| job.stopped)) {
        let mut about =
            About { list, subject: Subject::Capture, database: &capture.database, name: "" };
        let (lsn, backlog) = (&capture.captured_lsn, bytesize::ByteSize(capture.backlog_bytes));
        let cause = format!(
            "the capture job is stopped at {lsn}, with a backlog of {backlog}, and the log grows"
        );
        about.add(Warning, cause, format!("run {}", about.command("capture job start")));
    }
    for DatabaseOverview { name: database, jobs, consumers, topics, .. } in databases {
        for topic in topics.iter().filter(|topic| !topic.problem.is_empty()).take(MOST_TABLES) {
            About { list, subject: Subject::Topic, database, name: &topic.name }
                .add_message(&topic.problem, "mend that");
        }
        for (job, status) in
            jobs.iter().filter_map(|entry| entry.job.as_ref().zip(entry.status.as_ref()))
        {
            let is_source = matches!(job.kind, Some(job::Kind::Source(_)));
            let subject = if is_source { Subject::Source } else { Subject::Sync };
            of_job(About { list, subject, database, name: &job.name }, job, status);
        }
        for consumer in consumers {
            let sync = consumer.name.strip_prefix("sync.");
            let has_job =
                jobs.iter().flat_map(|entry| &entry.job).any(|job| Some(&*job.name) == sync);
            let about = About { list, subject: Subject::Consumer, database, name: &consumer.name };
            of_consumer(about, consumer, has_job);
        }
    }
    all.sort_by_key(|problem| Reverse(problem.severity));
    all
}

fn of_cluster(mut about: About, cluster: &GetStatusResponse) {
    if cluster.leader.is_none() {
        let cause = format!(
            "{} knows of no leader, so nothing is written, captured or synced",
            cluster.node
        );
        let remedy =
            "unless an election is under way, start more of the nodes: a majority must be running";
        about.add(Error, cause, remedy);
    }
    let now = cluster_time(cluster);
    if let Some(ahead) = apart(cluster.last_commit_time, now).filter(|ahead| *ahead > 0.0) {
        let cause = format!(
            "commit times are {} ahead of the clocks, as a clock is or was wrong",
            rough(ahead)
        );
        about.add(Warning, cause, "set every member's clock, and run this release on each");
    } else if let Some(ahead) = apart(cluster.rewound_from_time, cluster.rewind_time)
        && apart(now, cluster.rewind_time).is_none_or(|since| since < TELL_REWIND)
    {
        let cause = format!(
            "a wrong clock gave some commits times up to {} ahead, and commit time was set back",
            rough(ahead)
        );
        about.add(Warning, cause, "check the rows that took `now()` while the clock was wrong");
    }
    for comparison in cluster.comparison.iter().filter(|one| one.verdict() == Verdict::Different) {
        let cause = format!("the members' data differs as of {}", comparison.lsn);
        about.add(
            Error,
            cause,
            "run `sillage member compare`, and replace the node that is outvoted",
        );
    }
}

/// How many seconds `later` is after `earlier`, if both are known and are not about the same.
fn apart(later: Option<Timestamp>, earlier: Option<Timestamp>) -> Option<f64> {
    let micros = time::floor(later?).saturating_sub(time::floor(earlier?));
    (micros.saturating_abs() > CLOCK_TOLERANCE).then_some(micros as f64 / 1e6)
}

/// The median of the members' clocks.
fn cluster_time(cluster: &GetStatusResponse) -> Option<Timestamp> {
    let mut times =
        Vec::from_iter(cluster.nodes.iter().filter_map(|node| node.report.as_ref()?.time));
    times.sort_by_key(|at| time::floor(*at));
    times.get(times.len().saturating_sub(1) / 2).copied()
}

fn of_clock(mut about: About, node: &Node, cluster: &GetStatusResponse) {
    let Some(NodeReport { time, believed_time, .. }) = node.report else { return };
    let side = |seconds: f64| if seconds > 0.0 { "ahead of" } else { "behind" };
    let jump = apart(time, believed_time).filter(|jump| !(0.0..SUSPECT_JUMP).contains(jump));
    if let Some(off) = apart(time, cluster_time(cluster)) {
        let cause = format!("its clock is {} {} the other members'", rough(off.abs()), side(off));
        about.add(Warning, cause, "set the clock that is wrong");
    } else if let Some(jump) = jump {
        let cause =
            format!("its clock is {} {} the time that it last knew", rough(jump.abs()), side(jump));
        about.add(
            Warning,
            cause,
            "set the clock if it is wrong, or wait until the node believes it",
        );
    }
}

fn of_node(mut about: About, node: &Node, has_leader: bool) {
    match &node.report {
        None if !has_leader => about.add(
            Error,
            format!("it does not answer at {}", node.peer_address),
            "start it, or see its log",
        ),
        None => about.add(
            Error,
            format!("it does not answer at {}", node.peer_address),
            format!(
                "start it, or see its log; if it is gone for good, run `sillage member remove {}`",
                node.name
            ),
        ),
        Some(report) if report.disk_full => about.add(
            Error,
            "its disk is full, and while a voter's is, writes are refused",
            "give it room, or remove changes with `sillage cleanup` or `sillage retention set`",
        ),
        Some(report) => {
            let left = report
                .certificate_expire_time
                .map(|end| (time::floor(end) - now().wall) as f64 / 1e6);
            let remedy = "replace its files, as by `sillage certs`; it needs no restart";
            match left {
                Some(..=0.0) => about.add(Error, "its certificate has expired", remedy),
                Some(left @ ..RENEW_BEFORE) => about.add(
                    Warning,
                    format!("its certificate expires in {}", rough(left)),
                    remedy,
                ),
                _ => {}
            }
        }
    }
}

fn of_job(mut about: About, job: &Job, status: &JobStatus) {
    let is_source = about.subject == Subject::Source;
    let pace = match &job.kind {
        Some(job::Kind::Sync(sync)) => seconds(sync.commit_every),
        _ => 0.0,
    };
    let resume = about.command(if is_source { "source resume" } else { "sync resume" });
    let lag = seconds(status.lag_time);
    status.notes.iter().for_each(|note| about.add(Warning, &note.cause, &note.fix));
    let blocked = status.tables.iter().filter(|table| table.state() == TableState::Blocked);
    for TableStatus { table, cause, .. } in blocked.take(MOST_TABLES) {
        about.add_message(&format!("table {table} is blocked: {cause}"), "mend that");
    }
    match status.state() {
        JobState::Stopped => {
            about.add_message(
                &format!("it has stopped: {}", status.last_error),
                &format!("mend that, and run {resume}"),
            );
        }
        JobState::Retrying => about.add_message(
            &format!("it is failing, and tries again by itself: {}", status.last_error),
            "check the other database, and the way to it",
        ),
        JobState::Blocked => {
            about.add_message(&format!("it is blocked: {}", status.last_error), "mend that")
        }
        JobState::Paused if is_source => {
            about.add(
                Warning,
                "it is paused, and its database has to keep its log meanwhile",
                format!("run {resume}"),
            );
        }
        JobState::Paused => about.add(Warning, "it is paused", format!("run {resume}")),
        JobState::Healing if is_source => about.add(
            Warning,
            format!("its mirrors are not all in step: {}", status.out_of_step),
            format!("see {}", about.command("source status")),
        ),
        JobState::Copying if is_source || status.tables.iter().all(|own| own.cause.is_empty()) => {}
        _ if !status.out_of_step.is_empty() => about.add(
            Warning,
            format!("its target is not as of one commit: {}", status.out_of_step),
            format!("see {}", about.command("sync status")),
        ),
        _ if lag >= JOB_BEHIND + pace => about.add(
            Warning,
            format!("it is {} behind, at {:.0} rows a second", rough(lag), status.rows_per_second),
            "look for a large transaction, or for load or locks in the other database",
        ),
        _ => {}
    }
}

/// `has_job` says that it is a sync's, whose own problems tell why it is behind.
fn of_consumer(mut about: About, consumer: &Consumer, has_job: bool) {
    let (lag, left) = (seconds(consumer.lag_time), seconds(consumer.expires_in));
    let noun = if consumer.lag_changes == 1 { "change" } else { "changes" };
    let behind = format!("{} {noun} and {} behind", HumanCount(consumer.lag_changes), rough(lag));
    if let Some(gap) = &consumer.gap {
        let accept = about.command("consumer accept-gap");
        let remedy = format!("if it can do without the missed changes, run {accept}");
        about.add(Error, format!("it waits at {gap}"), remedy);
    } else if !consumer.problem.is_empty() && !consumer.dropped_instances.is_empty() {
        about.add(Error, cause_of(&consumer.problem), past_drop(&about, consumer));
    } else if !consumer.problem.is_empty() && !consumer.topics.is_empty() {
        let remedy = format!(
            "load what it has missed from the tables, and move it with {}",
            about.command("consumer seek")
        );
        about.add(Error, cause_of(&consumer.problem), remedy);
    } else if !consumer.problem.is_empty() {
        let remedy =
            format!("load a snapshot, and move it with {}", about.command("consumer seek"));
        about.add(Error, &consumer.problem, remedy);
    } else if consumer.expires_in.is_some() && left < LAST_PART * (lag + left) {
        let cause = format!("it is {behind}, and expires in {}", rough(left));
        about.add(
            Warning,
            cause,
            "let it catch up, or keep changes longer with `sillage retention set`",
        );
    } else if consumer.paused {
        about.add(
            Warning,
            format!("it is paused, {behind}"),
            format!("run {}", about.command("consumer resume")),
        );
    } else if lag >= CONSUMER_BEHIND && !has_job {
        about.add(
            Warning,
            format!("it is {behind}"),
            "check that its program runs and commits, or drop the consumer",
        );
    }
}

/// How to go on with the instances that are left, and miss none of their changes.
fn past_drop(about: &About, consumer: &Consumer) -> String {
    let drop = about.command("consumer drop");
    let left = consumer.instances.iter().filter(|name| !consumer.dropped_instances.contains(name));
    let left = Vec::from_iter(left.map(|name| shell_word(name))).join(" ");
    if left.is_empty() {
        return format!("run {drop}");
    }
    let filter = if consumer.filters.is_empty() { "" } else { " with its filter" };
    format!(
        "to go on with the rest, run `sillage consumer create NEW {left} --after {} --database {}`\
         {filter}, and then {drop}",
        consumer.through_lsn,
        shell_word(about.database)
    )
}

fn rough(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "seconds"));
    let count = (seconds / size).round();
    format!("{count} {}", if count == 1.0 { "second" } else { unit })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_is_named_once_for_the_worst_that_holds() {
        let span = |seconds| Some(sillage_proto::Duration { seconds, nanos: 0 });
        let consumer = |name: &str, lag, left| Consumer {
            name: name.into(),
            lag_changes: 7,
            lag_time: span(lag),
            expires_in: span(left),
            ..Consumer::default()
        };
        let consumers = vec![
            consumer("fine", 899, 9000),
            consumer("slow", 900, 9000),
            consumer("late", 9000, 600),
            Consumer { paused: true, ..consumer("it's", 5, 9000) },
            Consumer { problem: "gone".into(), ..consumer("lost", 0, 0) },
            Consumer {
                problem: "a gap".into(),
                gap: Some(GapEvent { instance: "t".into(), lsn: "L".into(), gap: None }),
                ..consumer("held", 900, 9000)
            },
        ];
        let cluster = GetStatusResponse { leader: Some("n1".into()), ..Default::default() };
        let found = find(
            &cluster,
            &[DatabaseOverview { name: "db".into(), consumers, ..Default::default() }],
        );
        assert_eq!(
            Vec::from_iter(
                found.iter().map(|problem| format!("{}: {}", problem.name, problem.cause))
            ),
            [
                "lost: gone",
                "held: it waits at a gap in instance \"t\" at L",
                "slow: it is 7 changes and 15 minutes behind",
                "late: it is 7 changes and 3 hours behind, and expires in 10 minutes",
                "it's: it is paused, 7 changes and 5 seconds behind",
            ]
        );
        assert!(found[1].remedy.ends_with("`sillage consumer accept-gap held --database db`"));
        assert_eq!(found[4].remedy, r"run `sillage consumer resume 'it'\''s' --database db`");
    }
}
