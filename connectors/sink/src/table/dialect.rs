//! The fixed traits in which databases differ and that the table sink has to know.

/// What the table sink must know of a kind of database. Each connector gives one as a constant.
pub struct Dialect {
    /// Whether a transaction can hold DDL. If not, each DDL statement commits by itself.
    pub atomic_ddl: bool,
    /// Whether a transaction is only sent at its commit, so that it neither fails nor reads its own writes.
    pub buffers_writes: bool,
    /// Whether a schema, a table or a column cannot have a name.
    pub refuses_name: fn(&str) -> bool,
    /// Whether [`Target::read`](crate::Target::read) gives values as the database prints them, so
    /// that they have to be converted. Typed values are compared as they are, since converting them
    /// could hide a difference.
    pub reads_text: bool,
    /// Whether a key's columns can be too short for our values, until [`Alter::LengthenKey`](crate::Alter).
    pub shortens_keys: bool,
    /// Whether float columns can hold NaN, infinity and negative zero.
    pub has_special_floats: bool,
    /// If text cannot hold the NUL character, the reason to give for refusing such a value.
    pub nul_error: Option<&'static str>,
    /// How `Column.source_type` starts for a column that is mirrored from this kind of database.
    /// Special values of such a column, like NaN, infinity and years before Christ, are passed on
    /// in the database's own spelling.
    pub source_prefix: Option<&'static str>,
    /// The grant, up to its `TO`, that lets a user turn off foreign keys, if the database has one.
    pub foreign_key_grant: Option<&'static str>,
}

impl Dialect {
    /// A database with atomic DDL, typed values and no limits, for connectors to start from.
    pub const DEFAULT: Dialect = Dialect {
        atomic_ddl: true,
        buffers_writes: false,
        refuses_name: |_| false,
        reads_text: false,
        shortens_keys: false,
        has_special_floats: true,
        nul_error: None,
        source_prefix: None,
        foreign_key_grant: None,
    };
}
