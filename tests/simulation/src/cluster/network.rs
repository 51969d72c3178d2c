//! The links between nodes. Each message gets its own random delay, so messages are reordered.

use std::collections::BTreeSet;

use sillage_core::replication::Message;
use sillage_log::time::Micros;

use crate::{
    env::{Env, MILLI, SECOND},
    paths::Path,
};

/// The faults of the network. The default loses nothing.
#[derive(Default)]
pub struct Network {
    /// The directed links, as sender and receiver, over which nothing passes.
    pub cut: BTreeSet<(usize, usize)>,
    pub weather: Weather,
    pub echoes: Option<Echoes>,
}

/// Copies of the messages to one node, each with its sender, to be delivered again much later.
pub struct Echoes {
    pub to: usize,
    pub heard: Vec<(usize, Message)>,
}

/// How many messages in a thousand are lost, duplicated and delayed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub lost: u32,
    pub repeated: u32,
    pub late: u32,
}

impl Network {
    pub fn passes(&self, from: usize, to: usize) -> bool {
        !self.cut.contains(&(from, to))
    }

    /// The arrival times of a message that is sent now: none if it is lost, and two if it is
    /// duplicated.
    pub fn arrivals(&self, env: &mut Env) -> Vec<Micros> {
        if env.random.u32(..1000) < self.weather.lost {
            env.reach(Path::MessageLost);
            return Vec::new();
        }
        let repeated = env.random.u32(..1000) < self.weather.repeated;
        env.reach_if(repeated, Path::MessageRepeated);
        let arrival = |copy| {
            let late =
                env.random.u32(..1000) < self.weather.late || (copy > 0 && env.random.bool());
            env.reach_if(late, Path::MessageLate);
            let most = if late { (3 * SECOND) >> env.random.u32(..4) } else { 3 * MILLI };
            env.now + env.random.i64(100..most)
        };
        (0..=u8::from(repeated)).map(arrival).collect()
    }
}
