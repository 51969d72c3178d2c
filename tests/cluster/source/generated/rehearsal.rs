//! Plays a script with no source, to check the script itself: PostgreSQL accepts each statement,
//! has the tables that the script expects, and would refuse updates just where the script waits.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{
    application::Application,
    script::{Action, Step},
    seeds::Trial,
};
use crate::support::Postgres;

/// Asks of each table whether it takes deletes, as it would updates, if all were published.
const ASK: &str = "
    CREATE OR REPLACE FUNCTION refuses(t regclass) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('DELETE FROM ONLY %s WHERE false', t);
        RETURN false;
    EXCEPTION WHEN SQLSTATE '55000' OR SQLSTATE '42P10' THEN RETURN true;
    END $$;
    CREATE PUBLICATION everything FOR ALL TABLES;
    DO $$ BEGIN IF current_setting('server_version_num')::int >= 180000 THEN
        ALTER PUBLICATION everything SET (publish_generated_columns = stored);
    END IF; END $$";
const ANSWERS: &str = "SELECT oid, relname::text, refuses(oid) FROM pg_class \
                       WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace";
const MIRRORED: &str = "SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'p') \
    AND NOT relispartition AND relnamespace = 'public'::regnamespace ORDER BY relname";

pub struct Rehearsal {
    /// By the OID of each table.
    refuses: BTreeMap<u32, bool>,
}

impl Trial for Rehearsal {
    const RESTS: bool = false;

    async fn start(_: u64, _: Option<Self>) -> Rehearsal {
        Rehearsal { refuses: BTreeMap::new() }
    }

    async fn act(&mut self, step: &Step, _: &str, application: &Application) -> Result<()> {
        let session = &application.main;
        match &step.action {
            Action::Run { probes, .. } => {
                session.batch_execute(&format!("BEGIN; {ASK}")).await?;
                let tables = session.query(ANSWERS, &[]).await?;
                session.batch_execute("ROLLBACK").await?;
                for table in &tables {
                    let (name, refuses): (&str, bool) = (table.get(1), table.get(2));
                    let is_new =
                        self.refuses.insert(table.get(0), refuses) == Some(false) && refuses;
                    let waits = probes.iter().any(|probe| probe.contains(&format!("ONLY {name} ")));
                    ensure!(is_new == waits, "{name} now refuses: {is_new}; is probed: {waits}");
                }
                self.refuses.retain(|oid, _| tables.iter().any(|row| row.get::<_, u32>(0) == *oid));
            }
            Action::Check(expected) => {
                ensure!(!self.refuses.values().any(|&refuses| refuses), "a table has no identity");
                let tables = session.query(MIRRORED, &[]).await?;
                let tables = Vec::from_iter(tables.iter().map(|row| row.get::<_, &str>(0)));
                let mut names = Vec::from_iter(expected.mirrors.iter().map(|one| &*one.table));
                names.sort();
                ensure!(tables == names, "PostgreSQL has {tables:?}, and the script {names:?}");
            }
            _ => {}
        }
        Ok(())
    }

    async fn finish(&mut self, _: &Application) -> Result<()> {
        Ok(())
    }

    async fn evidence(&self, _: &Postgres) -> String {
        String::new()
    }
}
