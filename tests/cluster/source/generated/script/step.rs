//! What a script is made of, and how it prints.

use std::{fmt, time::Duration};

pub struct Step {
    pub action: Action,
    /// The transactions that a second session runs meanwhile, on other tables.
    pub beside: Vec<String>,
    /// The rest after it, which decides how much of the past the source sees at one look.
    pub rest: Duration,
}

pub enum Action {
    /// One transaction. If it takes a table's identity away, the application then waits until
    /// each probe succeeds.
    Run {
        sql: String,
        probes: Vec<String>,
    },
    /// SQL for a third session, whose transaction stays open over several steps.
    Linger(String),
    /// Adds the source, and waits for its first copy.
    AddSource,
    Pause,
    Resume,
    KillNode,
    StartNode,
    CrashPostgres,
    /// Waits until the source says that all is equal, while writes go on.
    Verify,
    /// Checks the promises, while nothing writes.
    Check(Expected),
}

/// What the catalog and the rows of PostgreSQL do not tell a checker.
pub struct Expected {
    pub mirrors: Vec<ExpectedMirror>,
    /// The outbox has had the events from 1 to this.
    pub events: u32,
}

pub struct ExpectedMirror {
    pub table: String,
    /// The mirror has one of these names, as the source may not have seen them all.
    pub names: Vec<String>,
    /// The present name of the excluded column, if the table has it.
    pub excluded: Option<String>,
}

/// As SQL, with all else in comments.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Run { sql, probes } => {
                writeln!(f, "{sql};")?;
                probes.iter().try_for_each(|probe| writeln!(f, "    /* until it works */ {probe};"))
            }
            Action::Linger(sql) => writeln!(f, "/* in the third session */ {sql};"),
            Action::AddSource => writeln!(f, "-- add the source"),
            Action::Pause => writeln!(f, "-- pause"),
            Action::Resume => writeln!(f, "-- resume"),
            Action::KillNode => writeln!(f, "-- kill the node"),
            Action::StartNode => writeln!(f, "-- start the node"),
            Action::CrashPostgres => writeln!(f, "-- crash PostgreSQL"),
            Action::Verify => writeln!(f, "-- verify"),
            Action::Check(_) => writeln!(f, "-- check the promises"),
        }?;
        self.beside.iter().try_for_each(|sql| writeln!(f, "    /* meanwhile */ {sql};"))
    }
}
