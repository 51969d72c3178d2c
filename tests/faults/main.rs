//! Faults on three real nodes. Clients record all that they ask and are told while a case breaks
//! things, and the record is checked once the cluster has recovered. See docs/fault-tests.md.

mod cases;
mod check;
mod history;
mod run;
mod sandbox;
mod workload;
