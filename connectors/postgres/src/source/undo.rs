//! The script that takes a transaction back, in PostgreSQL's SQL. The catalog is read as it is now.
//!
//! A row is compared as the text that PostgreSQL prints for it, which every type has and no collation blurs. The
//! script is REPEATABLE READ, so a cascade fails on a child that was added after its check. Triggers are off in it,
//! as the commit has what they did.

use sillage_connector::{
    escaped_literal, join,
    undo::{BY_HAND, Dialect, Link, Step, Table, Target, differ, refusal},
};
use sillage_proto::{
    Result, excerpt,
    name::{TableName, quote},
    types::Moment,
    v1::{Column, ReferentialAction, TypeKind, Value, value::Kind},
};

use super::session::{Session, Site};
use crate::connection::{SETTINGS, get};

const TABLE: &str = "
    SELECT c.oid, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled IN ('O', 'A'))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1::text AND relname = $2::text";

const PARTITIONED: &str = "
    SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'p'";

const COLUMNS: &str = "
    SELECT attname::text, attgenerated <> '', attidentity = 'a', format_type(atttypid, atttypmod)
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped";

const UNIQUES: &str = "
    SELECT ARRAY(SELECT attname::text FROM unnest(indkey) WITH ORDINALITY k(number, place)
                 JOIN pg_attribute ON attrelid = indrelid AND attnum = number WHERE place <= indnkeyatts ORDER BY place),
           NOT indimmediate
    FROM pg_index WHERE indrelid = $1 AND indisunique AND indpred IS NULL AND indexprs IS NULL";

/// Each end is the table's schema, its name, and then the columns.
const LINKS: &str = "
        WITH ends AS (
        SELECT f.oid, side, ARRAY[nspname::text, relname::text] || ARRAY(
            SELECT attname::text FROM unnest(key) WITH ORDINALITY k(number, place)
            JOIN pg_attribute ON attrelid = c.oid AND attnum = number ORDER BY place) AS names
        FROM pg_constraint f, LATERAL (VALUES (1, conrelid, conkey), (2, confrelid, confkey)) e(side, own, key)
        JOIN pg_class c ON c.oid = own JOIN pg_namespace n ON n.oid = relnamespace
        WHERE contype = 'f' AND conparentid = 0 AND (conrelid = ANY($1) OR confrelid = ANY($1)))
    SELECT child.names, parent.names, confdeltype::text, confupdtype::text, condeferrable
    FROM pg_constraint JOIN ends child USING (oid) JOIN ends parent USING (oid)
    WHERE child.side = 1 AND parent.side = 2";

/// Those of the tables and of their partitions, each with whether it is enabled ALWAYS.
const TRIGGERS: &str = "
    SELECT tgrelid::regclass::text, quote_ident(tgname), tgenabled = 'A' FROM pg_trigger
    WHERE NOT tgisinternal AND tgenabled IN ('O', 'A')
      AND tgrelid IN (SELECT relid FROM unnest($1::oid[]) root, pg_partition_tree(root) UNION SELECT unnest($1::oid[]))
    ORDER BY 1, 2";

struct Postgres {
    /// The type of each column of each table.
    types: Vec<Vec<String>>,
    partitioned: Vec<TableName>,
    triggers: Vec<(String, String, bool)>,
}

fn action(letter: &str) -> ReferentialAction {
    match letter {
        "r" => ReferentialAction::Restrict,
        "c" => ReferentialAction::Cascade,
        "n" => ReferentialAction::SetNull,
        "d" => ReferentialAction::SetDefault,
        _ => ReferentialAction::Unspecified,
    }
}

/// Adds a table's rules to it, and returns its OID and the types of its columns.
async fn examine(session: &mut Session, table: &mut Table) -> Result<(u32, Vec<String>)> {
    let found = session.rows(TABLE, &[&table.name.schema, &table.name.table]).await?.pop();
    let (oid, has_rules): (u32, bool) = found
        .map_or(Ok((0, false)), |row| get(&row, 0).and_then(|oid| Ok((oid, get(&row, 1)?))))?;
    if has_rules {
        return Err(refusal(&format!(
            "a rule rewrites the statements for {}; {BY_HAND}",
            excerpt(&table.name.to_string())
        )));
    }
    let (columns, mut types) = (session.rows(COLUMNS, &[&oid]).await?, Vec::new());
    let named =
        columns.iter().map(|row| Ok((get(row, 0)?, get(row, 1)?))).collect::<Result<Vec<_>>>()?;
    for (own, place) in table.match_columns(&named)?.into_iter().enumerate() {
        table.fixed.extend(get::<bool>(&columns[place], 2)?.then_some(own));
        types.push(get(&columns[place], 3)?);
    }
    for row in session.rows(UNIQUES, &[&oid]).await? {
        table.uniques.extend(table.places(&get::<Vec<String>>(&row, 0)?).zip(Some(get(&row, 1)?)));
    }
    Ok((oid, types))
}

pub async fn target(site: &Site, mut tables: Vec<Table>) -> Result<Target> {
    let mut session = Session::connect(site, "undo").await?;
    session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let (mut oids, mut types, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for table in &mut tables {
        let (oid, own) = examine(&mut session, table).await?;
        oids.push(oid);
        types.push(own);
    }
    for row in session.rows(LINKS, &[&oids]).await? {
        let end = |at| -> Result<_> {
            let mut names: Vec<String> = get(&row, at)?;
            let columns = names.split_off(2.min(names.len()));
            Ok((
                TableName::new(
                    names.first().cloned().unwrap_or_default(),
                    names.pop().unwrap_or_default(),
                ),
                columns,
            ))
        };
        let (on_delete, on_update) = (action(get(&row, 2)?), action(get(&row, 3)?));
        links.push(Link {
            child: end(0)?,
            parent: end(1)?,
            on_delete,
            on_update,
            is_deferred: get(&row, 4)?,
        });
    }
    let partitioned = session.rows(PARTITIONED, &[]).await?;
    let partitioned = partitioned
        .iter()
        .map(|row| Ok(TableName::new(get::<&str>(row, 0)?, get::<&str>(row, 1)?)))
        .collect::<Result<_>>()?;
    let triggers = session.rows(TRIGGERS, &[&oids]).await?;
    let triggers = triggers
        .iter()
        .map(|row| Ok((get(row, 0)?, get(row, 1)?, get(row, 2)?)))
        .collect::<Result<Vec<_>>>()?;
    let note = "It turns the tables' triggers off while it runs. That takes their owner, and holds up other writers.";
    let notes = Vec::from_iter((!triggers.is_empty()).then(|| note.into()));
    Ok(Target {
        tables,
        links,
        notes,
        dialect: Box::new(Postgres { types, partitioned, triggers }),
    })
}

fn literal(value: &Value, column: &Column) -> String {
    let kind = column.column_type().kind();
    let is_dated = matches!(
        kind,
        TypeKind::Date | TypeKind::Time | TypeKind::Timestamp | TypeKind::TimestampTz
    );
    match &value.kind {
        None => "NULL".into(),
        Some(Kind::BytesValue(bytes)) => format!("E'\\\\x{}'", hex::encode(bytes)),
        Some(Kind::TextValue(text)) if is_dated && let Some(moment) = Moment::parse(kind, text) => {
            escaped_literal(&moment.to_string())
        }
        Some(_) => escaped_literal(&value.to_string()),
    }
}

impl Postgres {
    /// A table without the rows of those that inherit from it.
    fn only(&self, name: &TableName) -> String {
        format!("{}{}", if self.partitioned.contains(name) { "" } else { "ONLY " }, name.to_sql())
    }

    fn condition(&self, (place, table): (usize, &Table), row: &[Value]) -> String {
        let (name, value) = (
            |at: usize| quote(&table.columns[at].name),
            |at: usize| literal(&row[at], &table.columns[at]),
        );
        let key = join(&table.key, "", |&at| format!("{} = {} AND ", name(at), value(at)));
        let typed =
            join(table.written(), ", ", |at| format!("{}::{}", value(at), self.types[place][at]));
        format!(
            "{key}ROW({})::text COLLATE \"C\" = ROW({typed})::text",
            join(table.written(), ", ", name)
        )
    }

    fn switch_triggers(&self, action: impl Fn(bool) -> &'static str) -> String {
        join(&self.triggers, "", |(table, name, is_always)| {
            format!("ALTER TABLE ONLY {table} {} TRIGGER {name};\n", action(*is_always))
        })
    }
}

/// Runs `statement`, and fails if `test` then holds.
fn checked(statement: &str, test: &str, failure: &str) -> String {
    // The block is text, whose quotes must be ones that no name or value has.
    let body = format!(
        "BEGIN\n{statement}  IF {test} THEN RAISE EXCEPTION USING MESSAGE = {}; END IF;\nEND",
        escaped_literal(failure)
    );
    let tag = (0..)
        .map(|length| format!("${}$", "u".repeat(length)))
        .find(|tag| !body.contains(tag))
        .unwrap_or_default();
    // The block has one variable, which a column of its name must win over.
    let option = if body.contains("\"found\"") { "#variable_conflict use_column\n" } else { "" };
    format!("DO {tag} {option}{body} {tag};\n")
}

impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn begin(&self) -> String {
        let own = [
            ("client_encoding", "UTF8"),
            ("row_security", "off"),
            ("array_nulls", "on"),
            ("xmloption", "content"),
        ];
        let settings = join(own.iter().chain(&SETTINGS), "", |(name, value)| {
            format!("SET LOCAL {name} = '{value}';\n")
        });
        format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ;\n{settings}{}SET CONSTRAINTS ALL DEFERRED;\n",
            self.switch_triggers(|_| "DISABLE")
        )
    }

    fn step(
        &mut self,
        (place, table): (usize, &Table),
        row: &[Value],
        step: Step<'_>,
        failure: &str,
    ) -> Result<String> {
        let (only, condition) = (self.only(&table.name), || self.condition((place, table), row));
        let name = |at: usize| quote(&table.columns[at].name);
        let some = |copies| match table.key.is_empty() {
            true => format!(
                "(tableoid, ctid) IN (SELECT tableoid, ctid FROM {only} WHERE {} LIMIT {copies})",
                condition()
            ),
            false => condition(),
        };
        Ok(match step {
            Step::Insert(copies) => {
                let values =
                    join(table.written(), ", ", |at| literal(&row[at], &table.columns[at]));
                let overriding =
                    if table.fixed.is_empty() { "" } else { " OVERRIDING SYSTEM VALUE" };
                let names = join(table.written(), ", ", name);
                format!(
                    "INSERT INTO {} ({names}){overriding} VALUES ({values});\n",
                    table.name.to_sql()
                )
                .repeat(copies as usize)
            }
            Step::Update(new) => {
                let changed = table.written().filter(|&at| differ(row, new, [at]));
                let set = join(changed, ", ", |at| {
                    format!("{} = {}", name(at), literal(&new[at], &table.columns[at]))
                });
                checked(
                    &format!("  UPDATE {only} SET {set}\n  WHERE {};\n", some(1)),
                    "NOT FOUND",
                    failure,
                )
            }
            Step::Delete(copies, _) => checked(
                &format!("  DELETE FROM {only} WHERE {};\n", some(copies)),
                "NOT FOUND",
                failure,
            ),
            Step::Count(count) => checked(
                "",
                &format!("(SELECT count(*) FROM {only} WHERE {}) <> {count}", condition()),
                failure,
            ),
            Step::Children(link, key, count) => {
                let refers = |(column, &at): (&String, &usize)| {
                    format!("{} = {}", quote(column), literal(&row[at], &table.columns[at]))
                };
                let refers = join(link.child.1.iter().zip(key), " AND ", refers);
                checked(
                    "",
                    &format!(
                        "(SELECT count(*) FROM {} WHERE {refers}) <> {count}",
                        self.only(&link.child.0)
                    ),
                    failure,
                )
            }
        })
    }

    fn end(&self) -> String {
        let enable =
            self.switch_triggers(|is_always| if is_always { "ENABLE ALWAYS" } else { "ENABLE" });
        format!("SET CONSTRAINTS ALL IMMEDIATE;\n{enable}COMMIT;\n")
    }
}
