//! A history of the main rates and lags over the last half hour, so that a console that has just
//! been opened can show when trouble began. Each node keeps its own, in memory.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use sillage_log::{Id, time};
use sillage_proto::v1::Sample;
use tokio::time::sleep;

use super::{Monitor, flow::Flow, seconds};
use crate::node::now;

const EVERY: Duration = Duration::from_secs(5);
const KEPT: usize = 360;

#[derive(Default)]
pub struct Recent {
    samples: VecDeque<Sample>,
    /// The changes per second of each instance, between the last two samples.
    pub rates: BTreeMap<Id, f64>,
}

impl Recent {
    fn add(&mut self, before: &Flow, flow: &Flow, elapsed: Duration) {
        let rates = flow.totals.iter().map(|(id, total)| {
            let earlier = before.totals.get(id).map_or(0, |total| total.changes);
            (*id, total.changes.saturating_sub(earlier) as f64 / elapsed.as_secs_f64())
        });
        self.rates = rates.collect();
        let consumers = flow.databases.iter().flat_map(|database| &database.consumers);
        let ages = consumers.clone().map(|consumer| consumer.lag_time);
        if self.samples.len() == KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            time: Some(time::to_timestamp(now().wall)),
            changes_per_second: self.rates.values().fold(0.0, |sum, rate| sum + rate),
            lag_changes: consumers.map(|consumer| consumer.lag_changes).max().unwrap_or(0),
            lag_time: ages
                .max_by(|a, b| seconds(*a).total_cmp(&seconds(*b)))
                .flatten()
                .or(Some(Default::default())),
        });
    }
}

impl Monitor {
    pub fn samples(&self) -> Vec<Sample> {
        self.recent.lock().samples.iter().copied().collect()
    }

    pub async fn take_samples(self: Arc<Self>) {
        // What a node reads again as it starts is no traffic.
        while !self.node.is_ready.load(Relaxed) {
            sleep(EVERY / 50).await;
        }
        let mut last: Option<(Flow, Instant)> = None;
        loop {
            if let Ok(flow) = self.flow(None).await {
                if let Some((before, then)) = &last {
                    self.recent.lock().add(before, &flow, then.elapsed());
                }
                last = Some((flow, Instant::now()));
            }
            sleep(EVERY).await;
        }
    }
}
