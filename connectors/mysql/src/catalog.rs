//! Maps types between MySQL and Sillage, and reads a table's definition from `information_schema`.

use sillage_connector::problem;
use sillage_proto::{
    Result,
    v1::{Column, TypeKind as T},
};
use sillage_sink::{ColumnDef, DataType, TableDef, TableRef};

use crate::connection::{Connection, quote, string};

/// InnoDB's limit, for all columns of a key together.
const KEY_BYTES: u32 = 3072;
/// The longest `VARCHAR` that is created. Longer text is `LONGTEXT`, which is stored outside the
/// row.
const VARCHAR_CHARS: u32 = 1000;
/// Of the 65,535 bytes of a row, what its `VARCHAR`s may take.
const ROW_BYTES: u32 = 48_000;

/// Whether the columns would not fit a row as `VARCHAR`s.
pub fn is_wide(columns: &[Column]) -> bool {
    let lengths = columns.iter().filter_map(|column| column.column_type().max_length);
    lengths.filter(|&chars| chars <= VARCHAR_CHARS).sum::<u32>() * 4 > ROW_BYTES
}

/// `sizes` are those of `information_schema`: characters, bytes, precision, scale and fraction.
fn data_type(base: &str, declared: &str, sizes: [Option<u64>; 5]) -> DataType {
    let [chars, bytes, precision, scale, fraction] = sizes;
    let small = |size: Option<u64>| size.map(|size| size as u32);
    let integer = |bits: u32| match declared.contains("unsigned") {
        true => DataType::Integer(0, i64::MAX >> 63u32.saturating_sub(bits)),
        false => DataType::signed(bits),
    };
    let most = bytes.unwrap_or(0);
    match base {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "double" if scale.is_none() => DataType::Float64,
        "decimal" => DataType::Decimal { precision: small(precision), scale: small(scale) },
        "char" | "varchar" => DataType::Text { chars, bytes: None, padded: base == "char" },
        "tinytext" | "text" | "mediumtext" => DataType::Text { chars: None, bytes, padded: false },
        "longtext" => DataType::TEXT,
        "binary" => DataType::Bytes { least: most, most },
        "varbinary" | "tinyblob" | "blob" | "mediumblob" => DataType::Bytes { least: 0, most },
        "longblob" => DataType::Bytes { least: 0, most: u64::MAX },
        "date" => DataType::Date,
        "time" => DataType::Time(small(fraction).unwrap_or(0)),
        "datetime" | "timestamp" => DataType::Timestamp(small(fraction).unwrap_or(0)),
        "uuid" => DataType::Uuid,
        _ => DataType::Foreign(format!("mysql:{declared}")),
    }
}

impl Connection {
    /// MySQL's type for one of our columns. `key_length` is the number of columns in the key if
    /// this column is one of them, and otherwise 0.
    pub fn type_for(&self, column: &Column, key_length: usize, is_wide: bool) -> String {
        let of = column.column_type();
        let length = |unit_bytes: u32| match KEY_BYTES.checked_div(key_length as u32) {
            Some(share) => Some(of.max_length.unwrap_or(u32::MAX).min(share / unit_bytes)),
            None => of.max_length.filter(|&most| most <= VARCHAR_CHARS && !is_wide),
        };
        let characters =
            |name: &str| format!("{name} CHARACTER SET utf8mb4 COLLATE {}", self.collation);
        let text = || characters(&length(4).map_or("LONGTEXT".into(), |n| format!("VARCHAR({n})")));
        match of.kind() {
            T::Bool => "BOOLEAN".into(),
            T::Int16 => "SMALLINT".into(),
            T::Int32 => "INT".into(),
            T::Int64 => "BIGINT".into(),
            T::Float64 => "DOUBLE".into(),
            T::Decimal => match (of.precision, of.scale) {
                (None, scale @ (None | Some(..=30))) => {
                    format!("DECIMAL(65,{})", scale.unwrap_or(30))
                }
                (Some(all @ ..=65), scale @ (None | Some(..=30))) => {
                    format!("DECIMAL({all},{})", scale.unwrap_or(0))
                }
                _ => text(),
            },
            T::Text | T::Json | T::Unspecified => text(),
            T::Bytes => length(1).map_or("LONGBLOB".into(), |most| format!("VARBINARY({most})")),
            T::Date => "DATE".into(),
            T::Time => "TIME(6)".into(),
            T::Timestamp | T::TimestampTz => "DATETIME(6)".into(),
            T::Uuid => characters("CHAR(36)"),
        }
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
        let Some(engine) = self.engine(&name.table).await? else { return Ok(None) };
        let (quoted, table) = (quote(&name.table), string(&name.table));
        let mut def = TableDef::default();
        if engine != "InnoDB" {
            let cause = format!("{name} is no InnoDB table, so its writes cannot be rolled back");
            def.problems.push(problem(cause, format!("ALTER TABLE {quoted} ENGINE = InnoDB;")));
        }
        let own = format!("table_schema = DATABASE() AND table_name = {table}");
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
                collation_fix,
                ..ColumnDef::new(own, data_type, declared, nullable == "NO")
            });
        }
        let indexes = format!(
            "SELECT index_name, column_name, sub_part FROM information_schema.statistics \
             WHERE {own} AND non_unique = 0 ORDER BY index_name, seq_in_index"
        );
        for index in self.query(&indexes).await?.chunk_by(|a, b| a[0] == b[0]) {
            let columns = Vec::from_iter(index.iter().map(|part| part[1].clone()));
            // A part with no column is an expression, which can depend on any.
            match columns.iter().any(String::is_empty) {
                true => def.unique.extend(def.columns.iter().map(|column| column.name.clone())),
                false => def.unique.extend(columns.clone()),
            }
            def.keys.extend(index.iter().all(|part| part[2].is_empty()).then_some(columns));
        }
        let children = format!(
            "SELECT table_name FROM information_schema.referential_constraints \
             WHERE constraint_schema = DATABASE() AND referenced_table_name = {table}"
        );
        let child = |table| TableRef { schema: String::new(), table };
        def.unguarded_children =
            self.query(&children).await?.concat().into_iter().map(child).collect();
        let triggers = format!(
            "SELECT trigger_name FROM information_schema.triggers \
             WHERE event_object_schema = DATABASE() AND event_object_table = {table}"
        );
        def.triggers = self.query(&triggers).await?.concat();
        Ok(Some(def))
    }
}
