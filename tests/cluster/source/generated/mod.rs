//! Random migrations under traffic, with a source that nobody attends.
//!
//! A seed gives a [`script`]: DDL of every kind, writes, an outbox, pauses, kills and crashes. An
//! [`application`] plays it, and then the source must have kept its [`promises`].
//!
//! `SILLAGE_TEST_SEEDS` seeds run on each release, from `SILLAGE_TEST_FIRST_SEED` on, and
//! `SILLAGE_TEST_WORKERS` of them at a time. A seed spends most of its time waiting.

pub mod application;
pub mod promises;
mod rehearsal;
pub mod script;
pub mod seeds;
pub mod trial;

use self::{rehearsal::Rehearsal, trial::WithSource};
use crate::support::Release;

on_both!(a_source_keeps_its_promises, the_scripts_hold_with_no_source);

async fn a_source_keeps_its_promises(release: Release) {
    seeds::run::<WithSource>(release);
}

async fn the_scripts_hold_with_no_source(release: Release) {
    seeds::run::<Rehearsal>(release);
}
