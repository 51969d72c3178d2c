//! Turns a Relation message into a table's layout, with the help of the catalog as it is now.

use std::time::Duration;

use sillage_connector::retry;
use sillage_proto::{Result, v1::Column};
use sillage_source::{Field, Layout, Record, Shape, UpstreamColumn};

use super::{attnum, pgoutput::Relation};
use crate::source::{
    catalog::{
        columns::{self, Attribute, Types},
        tables::{self, Table},
    },
    describe::{Fact, hash},
    publication::Publications,
    session::Session,
};

const VISIBLE_TRIES: usize = 600;
const VISIBLE_PAUSE: Duration = Duration::from_millis(50);

pub struct Layouts {
    pub session: Session,
    types: Types,
    streams_generated: bool,
    covers_all: bool,
}

impl Layouts {
    pub fn new(session: Session, publications: &Publications) -> Layouts {
        let streams_generated = publications.changes.as_ref().is_some_and(|own| own.has_generated);
        Layouts {
            session,
            types: Types::default(),
            streams_generated,
            covers_all: publications.covers_all(),
        }
    }

    /// Begins a transaction that sees `txid`. A commit is streamed before other sessions can see it,
    /// for as long as it waits for a synchronous standby.
    async fn begin_after(&mut self, txid: Option<u64>) -> Result<()> {
        for _ in 0..VISIBLE_TRIES {
            let watermark = self.session.begin("").await?;
            if txid.is_none_or(|txid| watermark.sees(txid)) {
                return Ok(());
            }
            self.session.execute("ROLLBACK").await?;
            tokio::time::sleep(VISIBLE_PAUSE).await;
        }
        Err(retry("a transaction is logged and still not visible; check the synchronous standbys"))
    }

    /// `parts` are the partitions that rows of the table have come from.
    pub async fn of(
        &mut self,
        relation: &Relation,
        parts: Vec<u32>,
        txid: u64,
        known: Option<&Record>,
    ) -> Result<Layout> {
        let (oid, fields) = (relation.oid, known.map_or(&[][..], |known| &known.fields));
        let old = fields.iter().map(|own| (&own.name, own.type_id, own.type_modifier));
        let is_same =
            old.eq(relation.columns.iter().map(|own| (&own.name, own.type_oid, own.typmod)));
        let may_be_stale = is_same && !fields.iter().any(Field::is_secret);
        self.begin_after(Some(txid).filter(|_| !may_be_stale)).await?;
        let table = tables::one(&mut self.session, oid).await?;
        let mut attributes = columns::attributes(&mut self.session, &[oid]).await?;
        if !is_same {
            columns::fill(&mut self.session, &mut attributes).await?;
            self.types.refresh();
        }
        let mut attributes = attributes.remove(&oid).unwrap_or_default();
        attributes.retain(|own| {
            table
                .iter()
                .flat_map(|table| table.unsent(self.streams_generated))
                .all(|name| *name != own.field.name)
        });
        let names = Vec::from_iter(relation.columns.iter().map(|own| &*own.name));
        let reading = attnum::read(known, table.as_ref().map(|_| &attributes[..]), &names);

        let (mut columns, mut cells) = (Vec::new(), Vec::new());
        for (id, cell) in reading.columns {
            let now = attributes.iter().find(|own| own.field.id == id).cloned();
            let was = fields.iter().find(|own| own.id == id);
            let mut attribute = now.unwrap_or(Attribute { not_null: true, ..Attribute::default() });
            // Nothing is known of a dropped column but its type, and the mirror's rows show the rest.
            attribute.not_null |= attribute.is_dropped;
            attribute.field = match cell.map(|at| &relation.columns[at]) {
                Some(own) => Field {
                    id,
                    name: own.name.clone(),
                    type_id: own.type_oid,
                    type_modifier: own.typmod,
                    ..Field::default()
                },
                None => was.cloned().unwrap_or(attribute.field),
            };
            let kept =
                known.and_then(|known| known.columns.iter().find(|own| own.id == id)).zip(was);
            let is_kept = |was: &Field| {
                (was.type_id, was.type_modifier)
                    == (attribute.field.type_id, attribute.field.type_modifier)
            };
            columns.push(match kept.filter(|(_, was)| is_kept(was)) {
                // Its type may have been renamed or dropped since.
                Some((own, was)) => UpstreamColumn {
                    column: Column {
                        name: attribute.field.name.clone(),
                        default_expression: String::new(),
                        ..own.column.clone()
                    },
                    field: Field { form: was.form, ..attribute.field },
                    fill: None,
                    inputs: attribute.inputs,
                },
                None => self.types.column(&mut self.session, &attribute).await?,
            });
            cells.push(cell.filter(|&at| !reading.unsafe_cells.contains(&at)));
        }
        self.session.execute("ROLLBACK").await?;

        let is_identity =
            |cell: &Option<usize>| cell.is_some_and(|at| relation.columns[at].is_identity);
        let identity = columns.iter().zip(&cells).filter(|(_, cell)| is_identity(cell));
        let identity = Vec::from_iter(identity.map(|(own, _)| own.field.id));
        let key = self.key(relation, identity, table.as_ref(), &attributes, known);
        let has_key = key.iter().all(|id| columns.iter().any(|own| own.field.id == *id));
        let relatives = table.iter().flat_map(|table| &table.parents).chain(&parts);
        let shape = Shape {
            id: oid.into(),
            name: relation.name.clone(),
            columns,
            key: if has_key { key } else { Vec::new() },
            relatives: relatives.copied().map(u64::from).collect(),
            is_covered: self.covers_all,
        };
        let marks = parts.into_iter().map(|leaf| hash(Fact::Leaf, leaf, 0)).collect();
        let current_name = table.filter(Table::is_ordinary).map(|table| table.name);
        Ok(Layout { shape, cells, is_sure: reading.is_sure, marks, current_name })
    }

    /// The key as of the message. That names the columns of an identity index, but not their order.
    /// Under any other identity the table keeps its key only if the catalog still has that.
    fn key(
        &self,
        relation: &Relation,
        identity: Vec<i32>,
        table: Option<&Table>,
        attributes: &[Attribute],
        known: Option<&Record>,
    ) -> Vec<i32> {
        let id = |name: &String| {
            attributes.iter().find(|own| own.field.name == *name).map(|own| own.field.id)
        };
        let now = table.map(|table| {
            Vec::from_iter(table.sent_key(self.streams_generated).iter().filter_map(id))
        });
        let is_same =
            |a: &[i32], b: &[i32]| a.len() == b.len() && a.iter().all(|id| b.contains(id));
        let was = known.map(|known| known.key.clone());
        if matches!(relation.identity, b'd' | b'i') {
            let has_unsent =
                table.is_some_and(|table| table.sent_key(self.streams_generated) != table.key);
            let ordered = was.into_iter().chain(now).find(|key| is_same(key, &identity));
            return if has_unsent { Vec::new() } else { ordered.unwrap_or(identity) };
        }
        match (was, now) {
            (Some(was), Some(now)) if !is_same(&was, &now) => Vec::new(),
            (_, None) if relation.identity == b'n' => Vec::new(),
            (was, now) => was.or(now).unwrap_or_default(),
        }
    }
}
