//! Carries a row's change of key over to the target's own children, where their foreign keys say
//! `ON UPDATE CASCADE` and the sync has those turned off.

use sillage_proto::{Result, v1::Row};

use super::target::{Child, Layout, Op, Target};
use crate::stored::TableRef;

/// The columns of another table that follow some of a table's key.
pub struct Follower {
    layout: Layout,
    /// For each of them, the place in that key of the column that it follows.
    places: Vec<usize>,
}

/// Finds the followers of a table, and theirs. Tables that are `synced` get such changes from us.
pub async fn followers(
    target: &mut dyn Target,
    parent: &Layout,
    children: Vec<Child>,
    synced: &[TableRef],
) -> Result<Vec<Follower>> {
    let key = parent.key.iter().map(|&at| parent.columns[at].name.clone());
    let (mut waiting, mut found) =
        (vec![(Vec::from_iter(key.zip(0..)), children)], Vec::<Follower>::new());
    while let Some((moving, children)) = waiting.pop() {
        for Child { table, follows } in children {
            let place =
                |theirs: &String| moving.iter().find(|own| own.0 == *theirs).map(|own| own.1);
            let places: Option<Vec<usize>> =
                follows.iter().map(|(_, theirs)| place(theirs)).collect();
            let Some(places) = places.filter(|own| !own.is_empty() && !synced.contains(&table))
            else {
                continue;
            };
            let names = Vec::from_iter(follows.into_iter().map(|(own, _)| own));
            let is_known = |own: &Follower| {
                own.layout.name == table && own.layout.columns.iter().map(|it| &it.name).eq(&names)
            };
            if !found.iter().any(is_known)
                && let Some(def) = target.describe(&table).await?
                && let Some(columns) = names.iter().map(|name| def.column(name).cloned()).collect()
            {
                let layout = Layout::new(table, columns, Vec::from_iter(0..names.len()));
                waiting.push((
                    names.into_iter().zip(places.clone()).collect(),
                    def.unguarded_children,
                ));
                found.push(Follower { layout, places });
            }
        }
    }
    Ok(found)
}

impl Follower {
    /// Follows a row from one key to another.
    pub async fn follow(&self, target: &mut dyn Target, old: &Row, new: &Row) -> Result<()> {
        let part = |key: &Row| Vec::from_iter(self.places.iter().map(|&at| key.values[at].clone()));
        let (old, new) = (part(old), part(new));
        if old != new {
            target.write(&self.layout, Op::Move, &[new.into_iter().chain(old).collect()]).await?;
        }
        Ok(())
    }
}
