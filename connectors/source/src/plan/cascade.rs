//! Which mirrors a cascade comes to, and which of them it cannot be trusted to get right.
//!
//! The node finds each generation of rows in the mirror of the one before. So below a table that has no
//! mirror, or one that may lack rows, the mirrors must be compared.

use std::collections::BTreeSet;

use sillage_proto::v1::{ReferentialAction, cascade};

use crate::{
    stored::Record,
    upstream::{Link, Matching},
};

/// A mirror that can take a cascade.
pub struct Taker<'a> {
    pub record: &'a Record,
    /// Whether it has every row of its table.
    pub is_complete: bool,
}

/// Tables are named by their ids.
#[derive(Debug, Default, PartialEq)]
pub struct Reach {
    /// The links for the node to follow. The first is the one that the cascade starts with.
    pub links: Vec<cascade::Link>,
    /// The tables whose mirrors those change.
    pub changed: BTreeSet<u64>,
    /// Those of them in which a row can get another key.
    pub rekeyed: BTreeSet<u64>,
    /// Those of them in which it may miss rows.
    pub doubted: BTreeSet<u64>,
    /// The tables that the cascade cannot be carried to.
    pub cut_off: BTreeSet<u64>,
}

/// How well the cascade has come through the tables above a link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Sure,
    Doubted,
    Cut,
}

fn names(record: &Record, ids: &[i32]) -> Option<Vec<String>> {
    let name = |id: &i32| record.columns.iter().find(|own| own.id == *id);
    ids.iter().map(|id| Some(name(id)?.column.name.clone())).collect()
}

/// Follows `all[first]` from parents that are deleted, or else have got other keys. `all` is in the order
/// of the parents' ids.
pub fn reach<'a>(
    all: &[Link],
    first: usize,
    is_delete: bool,
    taker: impl Fn(u64) -> Option<Taker<'a>>,
) -> Reach {
    let (mut reach, mut seen, mut listed) = (Reach::default(), BTreeSet::new(), BTreeSet::new());
    let mut open = vec![(first, is_delete, Way::Sure)];
    while let Some((at, is_delete, mut way)) = open.pop() {
        let link = &all[at];
        let action = if is_delete { link.on_delete } else { link.on_update };
        if action == ReferentialAction::Unspecified || !seen.insert((at, is_delete, way)) {
            continue;
        }
        let deletes = is_delete && action == ReferentialAction::Cascade;
        let parent = taker(link.parent).map(|own| own.record);
        let parent = parent.and_then(|own| Some((own.mirror.clone(), names(own, &link.referred)?)));
        way = way.max(if link.matching == Matching::Wider { Way::Doubted } else { Way::Sure });
        let is_fed = way != Way::Cut
            && link.matching != Matching::Other
            && (seen.len() == 1 || parent.is_some());
        let child = taker(link.child).filter(|_| is_fed);
        match child.and_then(|child| Some((names(child.record, &link.columns)?, child))) {
            Some((columns, Taker { record, is_complete })) => {
                let (parent_table, parent_columns) = parent.unwrap_or_default();
                reach.links.extend(listed.insert(at).then(|| cascade::Link {
                    table: record.mirror.clone(),
                    columns,
                    parent_table,
                    parent_columns,
                    on_delete: link.on_delete.into(),
                    on_update: link.on_update.into(),
                    ignores_case: link.matching == Matching::CaseBlind,
                }));
                let moves = !deletes && link.columns.iter().any(|id| record.key.contains(id));
                reach.changed.insert(link.child);
                reach.rekeyed.extend(moves.then_some(link.child));
                reach.doubted.extend((way == Way::Doubted).then_some(link.child));
                way = way.max(if is_complete { Way::Sure } else { Way::Doubted });
            }
            None => {
                reach.cut_off.insert(link.child);
                way = Way::Cut;
            }
        }
        let start = all.partition_point(|own| own.parent < link.child);
        let below = (start..).zip(&all[start..]);
        let below = below
            .take_while(|(_, own)| own.parent == link.child)
            .filter(|(_, own)| deletes || own.referred.iter().any(|id| link.columns.contains(id)));
        open.extend(below.map(|(next, _)| (next, deletes, way)));
    }
    reach
}

#[cfg(test)]
mod tests {
    use sillage_proto::v1::{Column, ReferentialAction::*, TypeKind};

    use super::*;
    use crate::stored::MirrorColumn;

    /// Each table has the key 1, and refers to the table before it by the column 2.
    fn follow(actions: [ReferentialAction; 3], lacking: u64, incomplete: u64) -> Reach {
        let column =
            |id: i32| MirrorColumn { id, column: Column::new(id.to_string(), TypeKind::Int32) };
        let record = |id: u64| Record {
            mirror: format!("s.t{id}"),
            id,
            columns: [1, 2].map(column).into(),
            key: vec![1],
            ..Record::default()
        };
        let records = [0, 1, 2, 3].map(record);
        let link = |(parent, on_delete)| Link {
            child: parent + 1,
            columns: vec![2],
            parent,
            referred: vec![1],
            on_delete,
            on_update: Cascade,
            matching: Matching::Exact,
        };
        reach(&Vec::from_iter((0..).zip(actions).map(link)), 0, true, |id| {
            let record = &records[id as usize];
            (id != lacking).then_some(Taker { record, is_complete: id != incomplete })
        })
    }

    #[test]
    fn a_cascade_goes_as_far_as_rows_are_deleted_and_mirrors_can_be_trusted() {
        let ids = |set: &BTreeSet<u64>| Vec::from_iter(set.iter().copied());
        let whole = follow([Cascade; 3], 0, 9);
        assert_eq!((whole.links.len(), ids(&whole.changed)), (3, vec![1, 2, 3]));
        assert!(whole.cut_off.is_empty() && whole.doubted.is_empty());
        assert_eq!(ids(&follow([Cascade, SetNull, Cascade], 9, 9).changed), [1, 2]);
        assert_eq!(ids(&follow([Cascade; 3], 9, 1).doubted), [2, 3]);
        let cut = follow([Cascade; 3], 2, 9);
        assert_eq!((ids(&cut.changed), ids(&cut.cut_off)), (vec![1], vec![2, 3]));
    }
}
