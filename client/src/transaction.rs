//! The builder of transactions. It validates nothing: the leader checks every operation.

use crate::{
    Lsn,
    v1::{
        alter_table::Action, check::Condition, disable_capture::Target, operation::Kind,
        set_privileges::On, *,
    },
    wire::names,
};

/// An empty list of columns, which the API reads as all of them.
const ALL_COLUMNS: [&str; 0] = [];

/// A list of operations that take effect atomically. Each operation sees the effects of those
/// before it. Commit it with [`Client::write`](crate::Client::write).
///
/// The methods cover the usual forms of each operation. [`Transaction::operation`] takes any form
/// that the API has, such as a delete that finds its rows by a unique index.
///
/// ```
/// use sillage_client::{Transaction, row, v1::CompareOperator};
///
/// let ship = Transaction::new()
///     .context("ticket 4711")
///     .check_value("orders", row![7], "status", CompareOperator::Equal, "paid")
///     .update("orders", ["status"], [(row![7], row!["shipped"])])
///     .insert("parcels", [row![7, "2026-01-05"]]);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Transaction {
    /// The request without its database, which the client adds.
    pub(crate) request: WriteRequest,
}

impl Transaction {
    /// A transaction with no operations.
    pub fn new() -> Transaction {
        Transaction::default()
    }

    /// Attaches up to 1,024 bytes of text to every change of the transaction.
    pub fn context(mut self, context: impl Into<String>) -> Transaction {
        self.request.context = context.into();
        self
    }

    /// Sets the request id, an idempotency key such as [`new_request_id`](crate::new_request_id)
    /// returns. If the transaction is sent again with the same id, even by another process, it
    /// takes effect once and gets its original response. Without an id, each call of `write` is a
    /// new write.
    pub fn request_id(mut self, id: RequestId) -> Transaction {
        self.request.request_id = Some(id);
        self
    }

    /// Whether the transaction has no operations.
    pub fn is_empty(&self) -> bool {
        self.request.operations.is_empty()
    }

    /// Appends any operation of the API.
    ///
    /// ```
    /// use sillage_client::{Transaction, row, v1::{Delete, operation::Kind}};
    ///
    /// let keys = vec![row!["ada@example.com"]];
    /// let delete = Delete { table: "users".into(), index: "by_email".into(), keys };
    /// let transaction = Transaction::new().operation(Kind::Delete(delete));
    /// ```
    pub fn operation(mut self, kind: Kind) -> Transaction {
        self.request.operations.push(Operation { kind: Some(kind) });
        self
    }

    /// Inserts rows that have a value for every column. A duplicate key fails the transaction.
    pub fn insert(self, table: &str, rows: impl IntoIterator<Item = Row>) -> Transaction {
        self.insert_columns(table, ALL_COLUMNS, rows)
    }

    /// Inserts rows that have values for `columns`. The other columns get their defaults.
    pub fn insert_columns(
        self,
        table: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Transaction {
        let (table, columns, rows) = (table.into(), names(columns), Vec::from_iter(rows));
        self.operation(Kind::Insert(Insert { table, columns, rows }))
    }

    /// Updates `columns` in some rows. Each row is given as its primary key and its new values. A
    /// key that matches no row is ignored.
    pub fn update(
        self,
        table: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = (Row, Row)>,
    ) -> Transaction {
        let update = |(key, values)| RowUpdate { key: Some(key), values: Some(values) };
        let rows = rows.into_iter().map(update).collect();
        let (table, columns) = (table.into(), names(columns));
        self.operation(Kind::Update(Update { table, columns, rows, ..Default::default() }))
    }

    /// Inserts rows that have a value for every column. A row whose primary key exists replaces the
    /// existing row.
    pub fn upsert(self, table: &str, rows: impl IntoIterator<Item = Row>) -> Transaction {
        self.upsert_columns(table, ALL_COLUMNS, rows)
    }

    /// Like [`Transaction::upsert`], for rows that have values only for `columns`, which must
    /// include the primary key.
    pub fn upsert_columns(
        self,
        table: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        rows: impl IntoIterator<Item = Row>,
    ) -> Transaction {
        let (table, columns, rows) = (table.into(), names(columns), Vec::from_iter(rows));
        self.operation(Kind::Upsert(Upsert { table, columns, rows, ..Default::default() }))
    }

    /// Deletes the rows with these primary keys. A key that matches no row is ignored.
    pub fn delete(self, table: &str, keys: impl IntoIterator<Item = Row>) -> Transaction {
        let (table, keys) = (table.into(), Vec::from_iter(keys));
        self.operation(Kind::Delete(Delete { table, keys, ..Default::default() }))
    }

    /// Deletes all rows of a table. The rows are captured as deletes, and no trigger fires.
    pub fn truncate(self, table: &str) -> Transaction {
        self.operation(Kind::Truncate(Truncate { table: table.into() }))
    }

    /// Fails the transaction unless a row has this primary key.
    pub fn check_exists(self, table: &str, key: Row) -> Transaction {
        self.check(table, key, Condition::Exists(true))
    }

    /// Fails the transaction if a row has this primary key.
    pub fn check_absent(self, table: &str, key: Row) -> Transaction {
        self.check(table, key, Condition::Exists(false))
    }

    /// Fails the transaction unless the row was last changed by the commit at `lsn`. Use this for
    /// optimistic concurrency.
    pub fn check_lsn(self, table: &str, key: Row, lsn: Lsn) -> Transaction {
        self.check(table, key, Condition::Lsn(lsn.to_string()))
    }

    /// Fails the transaction unless the row exists and `column operator value` holds.
    pub fn check_value(
        self,
        table: &str,
        key: Row,
        column: &str,
        operator: CompareOperator,
        value: impl Into<Value>,
    ) -> Transaction {
        let (column, operator, value) = (column.into(), operator.into(), Some(value.into()));
        self.check(table, key, Condition::Compare(Comparison { column, operator, value }))
    }

    fn check(self, table: &str, key: Row, condition: Condition) -> Transaction {
        let (table, key, condition) = (table.into(), Some(key), Some(condition));
        self.operation(Kind::Check(Check { table, key, condition, ..Default::default() }))
    }

    /// Creates a schema.
    pub fn create_schema(self, name: &str) -> Transaction {
        self.operation(Kind::CreateSchema(CreateSchema { name: name.into(), if_not_exists: false }))
    }

    /// Drops a schema that has no tables.
    pub fn drop_schema(self, name: &str) -> Transaction {
        self.operation(Kind::DropSchema(DropSchema { name: name.into(), if_exists: false }))
    }

    /// Creates a table. If `primary_key` is empty, the table has no primary key.
    pub fn create_table<'a>(
        self,
        table: &str,
        columns: impl IntoIterator<Item = Column>,
        primary_key: impl IntoIterator<Item = &'a str>,
    ) -> Transaction {
        self.operation(Kind::CreateTable(CreateTable {
            table: table.into(),
            columns: Vec::from_iter(columns),
            primary_key: names(primary_key),
            ..Default::default()
        }))
    }

    /// Makes one change to a table's name, columns, indexes or constraints.
    pub fn alter_table(self, table: &str, action: Action) -> Transaction {
        let (table, action) = (table.into(), Some(action));
        self.operation(Kind::AlterTable(AlterTable { table, action, ..Default::default() }))
    }

    /// Adds a column after the existing columns. Existing rows get the column's default.
    pub fn add_column(self, table: &str, column: Column) -> Transaction {
        self.alter_table(table, Action::AddColumn(column))
    }

    /// Drops a column. No key, index or constraint may depend on it.
    pub fn drop_column(self, table: &str, column: &str) -> Transaction {
        self.alter_table(table, Action::DropColumn(column.into()))
    }

    /// Renames `column` to `name`.
    pub fn rename_column(self, table: &str, column: &str, name: &str) -> Transaction {
        let rename = RenameColumn { column: column.into(), name: name.into() };
        self.alter_table(table, Action::RenameColumn(rename))
    }

    /// Creates a non-unique index, which SQL uses to find rows.
    pub fn create_index(
        self,
        table: &str,
        name: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Transaction {
        let index = Index { name: name.into(), columns: names(columns) };
        self.alter_table(table, Action::AddIndex(index))
    }

    /// Drops an index, unique or not.
    pub fn drop_index(self, table: &str, name: &str) -> Transaction {
        let (table, name) = (table.into(), name.into());
        self.operation(Kind::DropIndex(DropIndex { name, table, ..Default::default() }))
    }

    /// Creates a trigger.
    pub fn create_trigger(self, table: &str, trigger: Trigger) -> Transaction {
        let (table, trigger) = (table.into(), Some(trigger));
        self.operation(Kind::CreateTrigger(CreateTrigger { table, trigger, or_replace: false }))
    }

    /// Drops a trigger. A trigger's name is qualified by the schema of its table.
    pub fn drop_trigger(self, trigger: &str) -> Transaction {
        self.operation(Kind::DropTrigger(DropTrigger {
            trigger: trigger.into(),
            ..Default::default()
        }))
    }

    /// Drops a table with its rows, capture instances and changes.
    pub fn drop_table(self, table: &str) -> Transaction {
        self.operation(Kind::DropTable(DropTable { table: table.into(), if_exists: false }))
    }

    /// Creates a view whose `query` is a `SELECT` statement.
    pub fn create_view(self, view: &str, query: &str) -> Transaction {
        let (view, query) = (view.into(), query.into());
        self.operation(Kind::CreateView(CreateView { view, query, ..Default::default() }))
    }

    /// Drops a view.
    pub fn drop_view(self, view: &str) -> Transaction {
        self.operation(Kind::DropView(DropView { view: view.into(), if_exists: false }))
    }

    /// Enables capture for the database, so that its tables can have capture instances. Does
    /// nothing if it is enabled already.
    pub fn enable_database_capture(self) -> Transaction {
        self.operation(Kind::EnableDatabaseCapture(EnableDatabaseCapture {}))
    }

    /// Drops every capture instance of the database, unread changes included.
    pub fn disable_database_capture(self) -> Transaction {
        self.operation(Kind::DisableDatabaseCapture(DisableDatabaseCapture {}))
    }

    /// Captures all columns of a table from this point on, in a capture instance named
    /// `<schema>_<table>`.
    pub fn enable_capture(self, table: &str) -> Transaction {
        self.enable_capture_in(table, "")
    }

    /// Like [`Transaction::enable_capture`], but stores the changes in a filegroup: one of the
    /// directories that the nodes were given with `--filegroup`.
    pub fn enable_capture_in(self, table: &str, filegroup: &str) -> Transaction {
        let (table, filegroup) = (table.into(), filegroup.into());
        let enable = EnableCapture { table, filegroup, ..Default::default() };
        self.operation(Kind::EnableCapture(enable))
    }

    /// Drops a capture instance, unread changes included.
    pub fn disable_capture(self, instance: &str) -> Transaction {
        let target = Some(Target::Instance(instance.into()));
        self.operation(Kind::DisableCapture(DisableCapture { target }))
    }

    /// Drops all capture instances of a table, unread changes included.
    pub fn disable_table_capture(self, table: &str) -> Transaction {
        let target = Some(Target::Table(table.into()));
        self.operation(Kind::DisableCapture(DisableCapture { target }))
    }

    /// Replaces all retention settings of a capture instance, or with `None` those of the database.
    /// A field that is absent falls back to the database's setting for an instance, and to the
    /// default for a database.
    pub fn set_retention(self, instance: Option<&str>, retention: Retention) -> Transaction {
        let (instance, retention) = (instance.unwrap_or_default().into(), Some(retention));
        self.operation(Kind::SetRetention(SetRetention { instance, retention }))
    }

    /// Replaces all settings of the database's capture job. If the new settings stop the capture
    /// job, this commit is the last to be captured.
    pub fn set_capture_job(self, job: CaptureJob) -> Transaction {
        self.operation(Kind::SetCaptureJob(SetCaptureJob { job: Some(job), scan: false }))
    }

    /// Like [`Transaction::set_capture_job`], but also captures everything up to this commit, even
    /// if the capture job was stopped and stays stopped.
    pub fn scan_and_set_capture_job(self, job: CaptureJob) -> Transaction {
        self.operation(Kind::SetCaptureJob(SetCaptureJob { job: Some(job), scan: true }))
    }

    /// Creates a user, who has no password or token yet. Users and roles belong to the whole
    /// cluster, and share one namespace.
    pub fn create_user(self, name: &str) -> Transaction {
        let user = CreatePrincipal { name: name.into(), is_user: true, ..Default::default() };
        self.operation(Kind::CreatePrincipal(user))
    }

    /// Creates a role.
    pub fn create_role(self, name: &str) -> Transaction {
        let role = CreatePrincipal { name: name.into(), ..Default::default() };
        self.operation(Kind::CreatePrincipal(role))
    }

    /// Drops a user or a role, with its privileges.
    pub fn drop_principal(self, name: &str) -> Transaction {
        self.operation(Kind::DropPrincipal(DropPrincipal { name: name.into(), if_exists: false }))
    }

    /// Sets a user's password. An empty string removes the password.
    pub fn set_password(self, user: &str, password: &str) -> Transaction {
        self.set_credentials(user, Credentials { password: Some(password.into()), token: None })
    }

    /// Sets a user's token, which needs at least 16 random ASCII characters. An empty string
    /// removes the token.
    pub fn set_token(self, user: &str, token: &str) -> Transaction {
        self.set_credentials(user, Credentials { password: None, token: Some(token.into()) })
    }

    fn set_credentials(self, user: &str, credentials: Credentials) -> Transaction {
        let (user, credentials) = (user.into(), Some(credentials));
        self.operation(Kind::SetCredentials(SetCredentials { user, credentials }))
    }

    /// Makes a user or a role a member of `role`.
    pub fn grant_role(self, role: &str, member: &str) -> Transaction {
        let (role, member) = (role.into(), member.into());
        self.operation(Kind::SetMembership(SetMembership { role, member, revoke: false }))
    }

    /// Removes a user or a role from the members of `role`.
    pub fn revoke_role(self, role: &str, member: &str) -> Transaction {
        let (role, member) = (role.into(), member.into());
        self.operation(Kind::SetMembership(SetMembership { role, member, revoke: true }))
    }

    /// Grants privileges to a user or a role: on a table or a view, or with `None` on the client's
    /// database.
    pub fn grant(self, privileges: &[Privilege], table: Option<&str>, to: &str) -> Transaction {
        self.operation(Kind::SetPrivileges(granting(privileges, table, to)))
    }

    /// Revokes what [`Transaction::grant`] granted. Subscriptions that needed the privileges end.
    pub fn revoke(self, privileges: &[Privilege], table: Option<&str>, from: &str) -> Transaction {
        let revoke = SetPrivileges { revoke: true, ..granting(privileges, table, from) };
        self.operation(Kind::SetPrivileges(revoke))
    }
}

fn granting(privileges: &[Privilege], table: Option<&str>, principal: &str) -> SetPrivileges {
    SetPrivileges {
        principal: principal.into(),
        privileges: privileges.iter().map(|&privilege| privilege.into()).collect(),
        on: table.map(|table| On::Table(table.into())),
        revoke: false,
    }
}
