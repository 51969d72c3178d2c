//! The counters and histograms that are updated as events happen. All other metrics are computed at
//! each scrape.

use std::sync::LazyLock;

use prometheus::{Histogram, HistogramOpts, IntCounter, core::Collector, proto::MetricFamily};

const SECONDS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

pub struct Meters {
    pub commit: Histogram,
    pub fsync: Histogram,
    pub elections: IntCounter,
    pub failed_logins: IntCounter,
}

pub static METERS: LazyLock<Meters> = LazyLock::new(|| {
    let timer = |name, help| {
        let options = HistogramOpts::new(name, help).buckets(SECONDS.into());
        Histogram::with_opts(options).expect("the name is valid")
    };
    let counter = |name, help| IntCounter::new(name, help).expect("the name is valid");
    Meters {
        commit: timer(
            "sillage_commit_duration_seconds",
            "Time from a request reaching this node, as the leader, to its commit.",
        ),
        fsync: timer(
            "sillage_fsync_duration_seconds",
            "Time to sync a file of the log or of changes.",
        ),
        elections: counter("sillage_elections_total", "Times that this node has found a leader."),
        failed_logins: counter("sillage_failed_logins_total", "Wrong passwords and tokens."),
    }
});

impl Meters {
    pub fn collect(&self) -> Vec<MetricFamily> {
        let all: [&dyn Collector; 4] =
            [&self.commit, &self.fsync, &self.elections, &self.failed_logins];
        all.iter().flat_map(|meter| meter.collect()).collect()
    }
}
