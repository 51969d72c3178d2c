//! A first load or a recopy. Missing tables are created empty. Then one transaction alters tables
//! to the snapshot's columns and fills them, so a reader sees all of a load or none.

use std::collections::BTreeMap;

use sillage_proto::{
    Result,
    v1::{OnDestructive, Snapshot, SyncTable},
};

use crate::{again, evolve::Evolution, plan, session::Session, state::Known, stop};

impl Session<'_> {
    /// Makes the target equal to a snapshot in these tables, in one transaction.
    pub async fn load(
        &mut self,
        snapshot: &Snapshot,
        rules: &[&SyncTable],
        gone: &[Known],
        is_recopy: bool,
    ) -> Result<()> {
        let (lsn, instances) = (snapshot.lsn.parse()?, self.client().list_instances().await?);
        let (on_destructive, fills) = (self.sync.on_destructive(), &BTreeMap::new());
        let (mut after, mut changed) = (self.state.tables.clone(), Vec::new());
        for (&rules, table) in rules.iter().zip(&snapshot.tables) {
            let instance = plan::instance_of(&instances, table).ok_or_else(|| {
                again(format!("{} has just lost its capture instance", rules.table))
            })?;
            let evolution =
                Evolution { rules, on_destructive, columns: &table.columns, fills, is_load: true };
            let old = self.state.known(&rules.table).cloned();
            let is_there = match &old {
                Some(old) => {
                    self.target.describe(&old.target).await.map(|shape| shape.is_some())?
                }
                None => false,
            };
            let mut new = match &old {
                Some(old) => evolution.outcome(self.target.about(), old)?,
                None => {
                    let rules = &plan::inherit(rules, self.state.former(&rules.table), table)?;
                    plan::introduce(self.target.about(), self.sync, rules, table, &instance.key)?
                }
            };
            new.instance.clone_from(&instance.instance);
            new.key = plan::key_ids(&rules.table, &new.columns, &instance.key)?;
            let place =
                after.iter().position(|own| own.listed == rules.table).unwrap_or(after.len());
            after.splice(place..after.len().min(place + 1), [new]);
            changed.extend(old.filter(|_| is_there).map(|old| (place, old, evolution)));
        }
        self.attach(&after, lsn).await?;
        let is_loaded = |known: &&Known| rules.iter().any(|own| own.table == known.listed);
        let (remade, gone): (Vec<_>, Vec<_>) = gone.iter().partition(is_loaded);
        if !remade.is_empty() {
            self.target.begin().await?;
            self.before_ddl().await?;
            for known in remade {
                self.drop_table(known).await?;
            }
            self.after_ddl().await?;
            self.target.commit(&self.stored.position, None).await?;
        }
        self.state.former.retain(|known| !is_loaded(&known));
        for known in after.iter().filter(is_loaded) {
            self.create(known).await?;
        }
        self.target.begin().await?;
        self.before_ddl().await?;
        for known in gone {
            self.drop_table(known).await?;
        }
        for (place, old, evolution) in &changed {
            evolution.apply(&mut *self.target, old, &mut after[*place]).await?;
        }
        self.after_ddl().await?;
        (self.state.tables, self.state.inside) = (after, None);
        self.bind().await?;
        self.copy(snapshot, is_recopy || on_destructive == OnDestructive::Apply).await?;
        self.commit(lsn).await
    }

    async fn create(&mut self, known: &Known) -> Result<()> {
        if self.target.describe(&known.target).await?.is_some() {
            return Ok(());
        }
        let columns = Vec::from_iter(known.columns.iter().map(|column| column.column()));
        let name = |id: &u32| columns.iter().find(|own| own.id == *id).map(|own| own.name.clone());
        let key = Vec::from_iter(known.key.iter().filter_map(name));
        self.target.create(&known.target, &columns, &key).await.map_err(|error| {
            let (name, cause) = (&known.target, &error.message);
            let message =
                format!("{name} cannot be created: {cause}; create it by hand, and resume");
            if error.is_retryable() { error } else { stop(message) }
        })
    }
}
