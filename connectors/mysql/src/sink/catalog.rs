//! Reads a table's definition from `information_schema`.

use sillage_connector::problem;
use sillage_proto::{Result, v1::job_report::Problem};
use sillage_sink::{Child, ColumnDef, DataType, TableDef, TableRef};

use super::{session::Connection, types::data_type};
use crate::connection::{code, quote, string};

/// An index on the starts of a key's columns, which stands for a key that is too long for an index.
pub const LONG_KEY: &str = "sillage_key";
/// The index of [`Alter::IndexRows`](sillage_sink::Alter).
pub const ROW_INDEX: &str = "sillage_rows";
/// An invisible primary key, for a table that has none on a server that requires one.
pub const ROW_ID: &str = "sillage_row";
/// The user lacks a right on a database, or on a table.
const DENIED: [u16; 2] = [1044, 1142];

pub struct ForeignKey {
    pub name: String,
    pub table: String,
    pub parent: String,
    /// Each of its columns, with the parent's.
    pub columns: Vec<(String, String)>,
    /// Whether it is `ON UPDATE CASCADE`.
    pub follows: bool,
}

impl Connection {
    /// The database's foreign keys whose columns `k` meet a condition.
    pub async fn foreign_keys(&mut self, condition: &str) -> Result<Vec<ForeignKey>> {
        let sql = format!(
            "SELECT k.constraint_name, k.table_name, k.referenced_table_name, k.column_name, \
             k.referenced_column_name, r.update_rule FROM information_schema.referential_constraints r \
             JOIN information_schema.key_column_usage k ON k.constraint_name = r.constraint_name \
             AND k.table_name = r.table_name WHERE r.constraint_schema = DATABASE() \
             AND k.table_schema = DATABASE() AND k.referenced_table_schema = DATABASE() AND {condition} \
             ORDER BY 2, 1, k.ordinal_position"
        );
        let key = |parts: &[Vec<String>]| ForeignKey {
            name: parts[0][0].clone(),
            table: parts[0][1].clone(),
            parent: parts[0][2].clone(),
            columns: parts.iter().map(|part| (part[3].clone(), part[4].clone())).collect(),
            follows: parts[0][5] == "CASCADE",
        };
        Ok(self.query(&sql).await?.chunk_by(|a, b| a[..2] == b[..2]).map(key).collect())
    }

    /// What the user may not do with a table, or would not if it existed. The server checks the rights of a
    /// statement as it prepares that, whichever role or pattern has granted them.
    pub async fn lacking_rights(&mut self, table: &str) -> Result<Vec<Problem>> {
        let name = quote(table);
        let mut statements = vec![
            format!("SELECT * FROM {name}"),
            format!("INSERT INTO {name} VALUES ()"),
            format!("UPDATE {name} SET a = 1"),
            format!("DELETE FROM {name}"),
        ];
        if self.engine(table).await?.is_none() {
            statements.push(format!("CREATE TABLE {name} (a int)"));
        }
        for sql in statements {
            match self.run(&format!("PREPARE probe FROM {}", string(&sql))).await {
                Err(error) if error.is_retryable() => return Err(error),
                Err(error) if DENIED.contains(&code(&error)) => {
                    let found = self.query("SELECT DATABASE(), CURRENT_USER()").await?.concat();
                    let (user, host) = found[1].rsplit_once('@').unwrap_or_default();
                    let (database, user, host) = (quote(&found[0]), quote(user), quote(host));
                    return Ok(vec![problem(
                        error.message,
                        format!("GRANT ALL ON {database}.* TO {user}@{host};"),
                    )]);
                }
                _ => {}
            }
        }
        Ok(Vec::new())
    }

    /// The storage engine of a table, or `None` if the table does not exist.
    pub async fn engine(&mut self, table: &str) -> Result<Option<String>> {
        let sql = format!(
            "SELECT engine FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name = {}",
            string(table)
        );
        Ok(self.query(&sql).await?.concat().pop())
    }

    pub async fn table_def(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        let (quoted, table) = (quote(&name.table), string(&name.table));
        let own = format!("table_schema = DATABASE() AND table_name = {table}");
        let sql = format!("SELECT engine, create_time FROM information_schema.tables WHERE {own}");
        let found = <[String; 2]>::try_from(self.query(&sql).await?.concat());
        let Ok([engine, created]) = found else { return Ok(None) };
        let mut def = TableDef { storage: vec![created], ..TableDef::default() };
        if engine != "InnoDB" {
            let cause = format!("{name} is no InnoDB table, so its writes cannot be rolled back");
            def.problems.push(problem(cause, format!("ALTER TABLE {quoted} ENGINE = InnoDB;")));
        }
        let columns = format!(
            "SELECT column_name, data_type, column_type, collation_name, is_nullable, extra, \
             column_default IS NOT NULL, generation_expression, character_maximum_length, \
             character_octet_length, numeric_precision, numeric_scale, datetime_precision \
             FROM information_schema.columns WHERE {own} ORDER BY ordinal_position"
        );
        for row in self.query(&columns).await? {
            let Ok([own, base, plain, collation, nullable, extra, default, formula, sizes @ ..]) =
                <[String; 13]>::try_from(row)
            else {
                continue;
            };
            if own == ROW_ID {
                continue;
            }
            let data_type = data_type(&base, &plain, sizes.map(|size| size.parse().ok()));
            let is_exact = collation.ends_with("_nopad_bin") || collation.ends_with("_0900_bin");
            let collation_fix = (!collation.is_empty() && !is_exact).then(|| {
                let (own, exact) = (quote(&own), self.collation);
                format!("ALTER TABLE {quoted} MODIFY {own} {plain} COLLATE {exact} NOT NULL;")
            });
            let declared =
                if collation.is_empty() { plain } else { format!("{plain} COLLATE {collation}") };
            def.columns.push(ColumnDef {
                has_default: default == "1" || extra.contains("auto_increment"),
                is_generated: !formula.is_empty(),
                is_indexable: !matches!(data_type, DataType::Custom(_) | DataType::Foreign(_)),
                collation_fix,
                ..ColumnDef::new(own, data_type, declared, nullable == "NO")
            });
        }
        let indexes = format!(
            "SELECT index_name, column_name, sub_part FROM information_schema.statistics \
             WHERE {own} AND (non_unique = 0 OR index_name IN ('{LONG_KEY}', '{ROW_INDEX}')) ORDER BY index_name, seq_in_index"
        );
        for index in self.query(&indexes).await?.chunk_by(|a, b| a[0] == b[0]) {
            let columns = Vec::from_iter(index.iter().map(|part| part[1].clone()));
            if index[0][0] == ROW_INDEX {
                def.finds_rows = true;
                continue;
            } else if index[0][0] == LONG_KEY {
                def.key_start = columns;
                continue;
            }
            // A part with no column is an expression, which can depend on any.
            match columns.iter().any(String::is_empty) {
                true => def.unique.extend(def.columns.iter().map(|column| column.name.clone())),
                false => def.unique.extend(columns.clone()),
            }
            def.keys.extend(index.iter().all(|part| part[2].is_empty()).then_some(columns));
        }
        // This is much faster than asking for the keys, and most tables have none.
        let is_referenced = format!(
            "SELECT 1 FROM information_schema.referential_constraints \
             WHERE constraint_schema = DATABASE() AND referenced_table_name = {table}"
        );
        let children = match self.query(&is_referenced).await?.is_empty() {
            true => Vec::new(),
            false => self.foreign_keys(&format!("k.referenced_table_name = {table}")).await?,
        };
        let child = |key: ForeignKey| Child {
            table: TableRef { schema: String::new(), table: key.table },
            follows: if key.follows { key.columns } else { Vec::new() },
        };
        def.unguarded_children = children.into_iter().map(child).collect();
        let triggers = format!(
            "SELECT trigger_name FROM information_schema.triggers \
             WHERE event_object_schema = DATABASE() AND event_object_table = {table}"
        );
        def.triggers = self.query(&triggers).await?.concat();
        Ok(Some(def))
    }
}
