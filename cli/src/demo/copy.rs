//! A copy of the demo's tables, built from changes alone. It refuses a change that is out of order
//! or whose before image does not match the copy, which is how a lost or duplicated change would
//! show.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use sillage_client::{
    Lsn,
    v1::{ChangeKind, Page},
};

use super::shop::{self, Key, Rows, TABLES};

#[derive(Default)]
pub struct TableCopy {
    pub rows: Rows,
    /// How many changes came from each commit.
    pub commits: BTreeMap<Lsn, u64>,
    /// The LSN and seqval of the last change.
    last: (Lsn, u64),
    /// Present only for net changes: the keys seen in the current range, where each may come once.
    range: Option<BTreeSet<Key>>,
}

impl TableCopy {
    /// A copy that is built from net changes.
    pub fn net() -> TableCopy {
        TableCopy { range: Some(BTreeSet::new()), ..TableCopy::default() }
    }

    pub fn changes(&self) -> u64 {
        self.commits.values().sum()
    }

    pub fn apply(&mut self, page: &Page) -> Result<()> {
        crate::output::note_gaps(page);
        for change in &page.changes {
            let place = (change.lsn.parse()?, change.seqval);
            ensure!(place > self.last, "change {place:?} came after {:?}", self.last);
            self.last = place;
            if matches!(change.kind(), ChangeKind::Schema | ChangeKind::Gap) {
                continue;
            }
            *self.commits.entry(place.0).or_default() += 1;

            let schema = page.schemas.iter().find(|schema| schema.id == change.schema_id);
            let table = schema.and_then(|s| TABLES.iter().position(|table| table.1 == s.instance));
            let (table, image) = (table.zip(change.after.as_ref().or(change.before.as_ref())))
                .with_context(|| format!("change {place:?} has no table or no image"))?;
            let key = shop::key(table, image);
            if let Some(range) = &mut self.range {
                ensure!(range.insert(key.clone()), "key {key:?} came twice in one net range");
            }
            let old = match &change.after {
                Some(row) => self.rows.insert(key, row.clone()),
                None => self.rows.remove(&key),
            };
            // A net delete's before image is the row as deleted, which this copy may never have
            // had.
            let net_delete = self.range.is_some() && change.kind() == ChangeKind::Delete;
            let fits = if net_delete { old.is_some() } else { old == change.before };
            ensure!(fits, "change {place:?} does not follow from the changes before it");
        }
        if let Some(range) = self.range.as_mut().filter(|_| !page.more) {
            range.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sillage_client::{
        row,
        v1::{Change, ChangeSchema},
    };

    use super::*;

    /// The changes of one order, each as its commit and its status before and after.
    fn apply(mut copy: TableCopy, steps: &[(u64, &str, &str)]) -> Result<Rows> {
        let image = |status: &str| (!status.is_empty()).then(|| row![1, status]);
        let change = |&(index, before, after)| Change {
            lsn: Lsn::new(index, 0).to_string(),
            before: image(before),
            after: image(after),
            ..Default::default()
        };
        let schemas = vec![ChangeSchema { instance: "dbo_orders".into(), ..Default::default() }];
        let changes = steps.iter().map(change).collect();
        copy.apply(&Page { changes, schemas, ..Default::default() })?;
        Ok(copy.rows)
    }

    #[test]
    fn a_schema_event_is_no_change_of_a_row() {
        let (lsn, kind) = (Lsn::new(1, 0).to_string(), ChangeKind::Schema.into());
        let changes = vec![Change { lsn, kind, ..Default::default() }];
        let mut copy = TableCopy::default();
        copy.apply(&Page { changes, ..Default::default() }).unwrap();
        assert_eq!(copy.changes(), 0);
    }

    #[test]
    fn a_lost_doubled_or_reordered_change_is_noticed() {
        let [placed, paid, sent] = [(1, "", "placed"), (2, "placed", "paid"), (3, "paid", "sent")];
        let rows = apply(TableCopy::default(), &[placed, paid, sent]).unwrap();
        assert_eq!(rows, Rows::from([((0, vec![1]), row![1, "sent"])]));

        assert!(apply(TableCopy::default(), &[placed, sent]).is_err());
        assert!(apply(TableCopy::default(), &[placed, paid, paid]).is_err());
        assert!(apply(TableCopy::default(), &[placed, paid, (3, "placed", "paid")]).is_err());
        assert!(apply(TableCopy::default(), &[(5, "", "placed"), paid]).is_err());
        assert!(apply(TableCopy::net(), &[placed, paid]).is_err());
    }
}
