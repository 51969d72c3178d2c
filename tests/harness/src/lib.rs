//! Runs clusters of real `sillage serve` processes, for tests and benchmarks. Every failure is a
//! panic, and a cluster that is dropped during a panic prints the logs of its nodes.
//!
//! ```no_run
//! use sillage_harness::Cluster;
//!
//! # async fn example() {
//! let mut cluster = Cluster::start("target/debug/sillage", 3).await;
//! let leader = cluster.leader().await;
//! cluster[leader].kill();
//! println!("{}", cluster.cli(["status"]).run().await.success());
//! cluster[leader].start().await;
//!
//! let joiner = cluster.add();
//! let endpoint = cluster[0].endpoint();
//! cluster[joiner].flag("--join", endpoint).start().await;
//! # }
//! ```

#![warn(missing_docs)]

mod certificates;
mod cli;
mod cluster;
mod mysql;
mod node;
mod port;
mod postgres;
mod seaweed;
mod wait;

pub use certificates::{Certificate, make_certificates};
pub use cli::{Cli, Output};
pub use cluster::Cluster;
pub use mysql::{Brand, Mysql, MysqlSession};
pub use node::Node;
pub use port::Port;
pub use postgres::{Postgres, Release};
pub use seaweed::Seaweed;
pub use wait::{PATIENCE, eventually, until, within};
