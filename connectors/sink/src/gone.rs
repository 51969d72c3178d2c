//! Tables that were dropped here, and those that have taken their names. A sync never runs on while
//! a table that it lists exists and is not followed.

use sillage_proto::{
    Result,
    v1::{OnDestructive, Table},
};

use crate::{again, evolve, plan, session::Session, state::Known, stop, target::Alter};

/// Whether a table that the sync does not follow has a listed name.
fn has_successor(ours: &[Table], followed: &[u64], listed: &str) -> bool {
    plan::find(ours, listed).is_ok_and(|table| !followed.contains(&table.id))
}

impl Session<'_> {
    /// Takes the tables that were dropped here out of the state, and gives those to drop there. A
    /// successor is then loaded as any new table is.
    pub fn part_with_dropped(&mut self, ours: &[Table], is_recopy: bool) -> Result<Vec<Known>> {
        let (state, setting) = (&mut self.state, self.sync.on_destructive());
        let followed = Vec::from_iter(state.tables.iter().map(|known| known.id));
        let is_back = |listed: &str| has_successor(ours, &followed, listed);
        if let Some(listed) = state.dropped.iter().find(|listed| !is_recopy && is_back(listed)) {
            return Err(stop(format!(
                "table {listed} was dropped, and there is a new one of that name; run `sillage \
                 sync recopy` to make the target's equal to that"
            )));
        }
        state.dropped.retain(|listed| !is_back(listed));
        let is_gone = |known: &mut Known| ours.iter().all(|table| table.id != known.id);
        let mut gone = Vec::from_iter(state.tables.extract_if(.., is_gone));
        for Known { listed, target, .. } in &gone {
            if !is_back(listed) {
                if evolve::is_stop(setting) {
                    return Err(evolve::destructive(format!("table {listed} was dropped")));
                }
                state.dropped.push(listed.clone());
            } else if !is_recopy && setting != OnDestructive::Apply {
                return Err(stop(format!(
                    "table {listed} was made anew, as a mirror is when its key changes; run \
                     `sillage sync alter` with --on-destructive apply to have {target} made anew \
                     too, or drop that or give it the new key yourself, and run `sillage sync \
                     recopy`"
                )));
            }
        }
        state.former.extend(gone.iter().cloned());
        gone.retain(|_| setting == OnDestructive::Apply);
        Ok(gone)
    }

    /// Ends the run if a listed table exists among `ours` and is not followed. The next run loads
    /// it, or says what is needed.
    pub fn check_followed(&self, ours: &[Table]) -> Result<()> {
        let is_followed = |known: &Known| ours.iter().any(|table| table.id == known.id);
        let followed = Vec::from_iter(self.state.tables.iter().map(|known| known.id));
        let mut listed = self.sync.tables.iter().map(|rules| &rules.table);
        let is_left = |listed: &&String| {
            !self.state.known(listed).is_some_and(is_followed)
                && has_successor(ours, &followed, listed)
        };
        listed.find(is_left).map_or(Ok(()), |listed| {
            Err(again(format!(
                "table {listed} was made anew, and the sync does not follow it yet; see `sillage \
                 sync list`"
            )))
        })
    }

    /// Drops tables in the target, and stores the state that lacks them.
    pub async fn drop_tables(&mut self, gone: &[Known]) -> Result<()> {
        if self.state.encode()? == self.stored.state {
            return Ok(());
        }
        self.target.begin().await?;
        self.before_ddl().await?;
        for known in gone {
            self.drop_table(known).await?;
        }
        self.after_ddl().await?;
        self.commit(self.position).await
    }

    pub async fn drop_table(&mut self, known: &Known) -> Result<()> {
        self.target.alter(&known.target, Alter::DropTable).await.map_err(|error| {
            let (name, cause) = (&known.target, &error.message);
            let message = format!("{name} cannot be dropped: {cause}; drop it by hand, and resume");
            if error.is_retryable() { error } else { stop(message) }
        })
    }
}
