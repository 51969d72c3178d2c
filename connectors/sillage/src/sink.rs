//! A database of a Sillage cluster as a [`Target`].
//!
//! A transaction is buffered and sent as one write, or as a write stream once it outgrows that. Its
//! first operation checks the lease. A stream locks its tables, so each sync has a state table of
//! its own. Foreign keys and triggers stay on.

use std::{collections::HashMap, mem::take, sync::Arc, time::Duration};

use async_trait::async_trait;
use prost::Message;
use sillage_client::{Client, Scan, Transaction};
use sillage_connector::{JobContext, fatal, problem, retry, string_literal};
use sillage_proto::{
    Error, Reason, Result, excerpt,
    name::{DEFAULT_SCHEMA, TableName},
    row,
    v1::{
        AlterColumn, Check, Column, CompareOperator, CreateSchema, CreateTable, Delete, DropTable,
        ForeignKey, Row, RowUpdate, Table, TypeKind, UniqueIndex, Update, Value,
        alter_table::Action, check, operation::Kind as Do, value::Kind,
    },
};
use sillage_sink::{
    Alter, BATCH_BYTES, ColumnDef, DataType, Dialect, Layout, Op, Reference, STATE_TABLE, Sink,
    StateRow, TableDef, TableRef, TableSink, Target, TargetInfo, cluster_identity, fenced,
    miscounted, receiver_gone, unsupported,
    value::{Coverage, CustomType, Fitted, is_exact_number, number, text, widens},
};
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

/// A larger transaction is streamed.
const WRITE_BYTES: usize = 4 << 20;
/// How often an idle stream sends an empty part. Well under the silence that aborts a stream.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// The sender takes the parts of a transaction, and then `None` to commit. Dropping the task aborts
/// the transaction.
type Stream = (mpsc::Sender<Option<Transaction>>, JoinSet<Result<()>>);

struct Sillage {
    client: Client,
    info: TargetInfo,
    /// The name of this sync's state table.
    state: String,
    lease: String,
    /// Table definitions, with the changes that the open transaction has made to them.
    tables: HashMap<TableRef, Table>,
    /// The tables that it has altered.
    altered: Vec<TableRef>,
    /// The operations of the open transaction that have not been sent.
    pending: Transaction,
    pending_bytes: usize,
    stream: Option<Stream>,
}

/// A column of the target cluster, which has our own types.
struct Hosted(Column);

impl CustomType for Hosted {
    fn coverage(&self, ours: &Column) -> Coverage {
        let (from, to) = (ours.column_type(), self.0.column_type());
        let is_alike = [from.kind(), TypeKind::Text].contains(&to.kind())
            || (is_exact_number(from.kind()) && is_exact_number(to.kind()));
        if is_alike { Coverage::full_if(widens(from, to)) } else { Coverage::None }
    }

    fn fit(&self, _: &Column, value: &Value) -> Fitted {
        let mut value = match self.0.column_type().kind() {
            TypeKind::Text => text(value).into_owned().into(),
            TypeKind::Bool => value.clone(),
            _ => number(value),
        };
        self.0.admit(&mut value).map(|()| value).map_err(|error| error.message)
    }
}

fn error(error: Error) -> Error {
    let message = format!("the target cluster says: {}", error.message);
    match error.reason {
        Reason::CheckFailed => match error.fact::<TableName>("table") {
            Some(TableName { schema, table }) if !table.starts_with(STATE_TABLE) => {
                let table = TableRef { schema, table };
                miscounted(
                    &table,
                    format!("{table} lacks a row that was to be changed; resume the sync"),
                )
            }
            _ => fenced(),
        },
        Reason::TransactionAborted | Reason::Conflict | Reason::DiskFull => retry(message),
        _ if error.is_retryable() => retry(message),
        _ => fatal(message),
    }
}

/// Turns an unknown database, schema or table into `None`.
fn found<T>(result: Result<T>) -> Result<Option<T>> {
    use Reason::*;
    match result {
        Err(e) if matches!(e.reason, UnknownDatabase | UnknownSchema | UnknownTable) => Ok(None),
        other => other.map(Some).map_err(error),
    }
}

fn literal(value: &Value) -> String {
    match &value.kind {
        None => String::new(),
        Some(Kind::TextValue(_) | Kind::DoubleValue(_)) => string_literal(&value.to_string()),
        _ => value.to_string(),
    }
}

async fn stream(client: Client, mut parts: mpsc::Receiver<Option<Transaction>>) -> Result<()> {
    let mut stream = client.write_stream(Transaction::new()).await?;
    loop {
        match timeout(HEARTBEAT, parts.recv()).await {
            Err(_) => stream.send(Transaction::new()).await?,
            Ok(Some(Some(part))) => stream.send(part).await?,
            Ok(Some(None)) => return stream.commit().await.map(drop),
            Ok(None) => return Ok(()),
        }
    }
}

async fn outcome(task: &mut JoinSet<Result<()>>) -> Result<()> {
    let lost = || retry("the stream to the target cluster has ended; the sync starts anew");
    task.join_next().await.and_then(Result::ok).ok_or_else(lost)?.map_err(error)
}

pub async fn connect(context: &JobContext) -> Result<Box<dyn Sink>> {
    let JobContext { address, uid, .. } = context;
    let (host, database) = address.host_and_database("sillage://host:7400/name")?;
    let url = address.url();
    let mut endpoints = vec![format!("{host}:{}", url.port().unwrap_or(7400))];
    let (mut ca, mut scheme) = (None, "http");
    for (name, value) in url.query_pairs() {
        match (&*name, &*value) {
            ("endpoints", _) => endpoints.extend(value.split(',').map(String::from)),
            ("sslrootcert", _) => (ca, scheme) = (Some(value.into_owned()), "https"),
            ("sslmode", "verify-full") => scheme = "https",
            _ => {
                return Err(Error::invalid(format!(
                    "the URL's option {} is not known; it takes endpoints, token, sslrootcert \
                     and sslmode=verify-full",
                    excerpt(&name)
                )));
            }
        }
    }
    let endpoints = endpoints.iter().map(|endpoint| format!("{scheme}://{}", endpoint.trim()));
    let builder = Client::builder(endpoints).database(&database);
    let builder = ca.into_iter().fold(builder, sillage_client::Builder::tls_ca);
    let builder = builder.connect_for(Duration::from_secs(2)).retry_for(Duration::from_secs(10));
    let client = match (address.user(), address.password()) {
        (Some(user), password) => builder.password(user, password.unwrap_or_default()),
        (None, Some(token)) => builder.token(token),
        (None, None) => builder,
    };
    let client = client.build()?;
    let cluster = client.status().await.map_err(error)?.cluster_id;
    let info = TargetInfo {
        dialect: &Dialect { buffers_writes: true, ..Dialect::DEFAULT },
        identity: cluster_identity(&cluster, &database),
        default_schema: Some(DEFAULT_SCHEMA.into()),
        problems: Vec::new(),
    };
    let state = format!("{STATE_TABLE}_{uid}");
    let (lease, tables, altered, pending, pending_bytes, stream) = Default::default();
    Ok(TableSink::boxed(
        context,
        Sillage { client, info, state, lease, tables, altered, pending, pending_bytes, stream },
    ))
}

impl Sillage {
    fn queue(&mut self, add: impl FnOnce(Transaction) -> Transaction) {
        self.pending = add(take(&mut self.pending));
    }

    async fn send(&mut self, part: Option<Transaction>) -> Result<()> {
        let (parts, task) = self.stream.get_or_insert_with(|| {
            let ((parts, receiver), mut task) = (mpsc::channel(1), JoinSet::new());
            task.spawn(stream(self.client.clone(), receiver));
            (parts, task)
        });
        let is_last = part.is_none();
        if parts.send(part).await.is_err() || is_last { outcome(task).await } else { Ok(()) }
    }

    async fn write_now(&self, transaction: Transaction) -> Result<()> {
        self.client.write(transaction).await.map(drop).map_err(error)
    }

    async fn table(&mut self, name: &TableRef) -> Result<Option<&mut Table>> {
        if !self.tables.contains_key(name)
            && let Some(table) = found(self.client.get_table(&name.to_string()).await)?
        {
            self.tables.insert(name.clone(), table);
        }
        Ok(self.tables.get_mut(name))
    }

    /// The name and the columns of the unique index that is the layout's key. The name is empty for
    /// the primary key, and for a table with no key.
    fn index(&self, layout: &Layout) -> (String, Vec<String>) {
        let key = Vec::from_iter(layout.key.iter().map(|&at| &layout.columns[at].name));
        let is_it = |own: &[String]| own.len() == key.len() && own.iter().all(|c| key.contains(&c));
        let Some(table) = self.tables.get(&layout.name) else { return Default::default() };
        match table.unique_indexes.iter().find(|index| is_it(&index.columns)) {
            Some(index) => (index.name.clone(), index.columns.clone()),
            None if key.is_empty() => {
                (String::new(), table.columns.iter().map(|column| column.name.clone()).collect())
            }
            None => (String::new(), table.primary_key.clone()),
        }
    }
}

#[async_trait]
impl Target for Sillage {
    fn info(&self) -> &TargetInfo {
        &self.info
    }

    async fn stored(&mut self) -> Result<Option<StateRow>> {
        let row = found(self.client.get(&self.state, row![1]).await)?.flatten();
        Ok(row.and_then(|stored| stored.row).map(|row| {
            let text = |at| row.values.get(at).and_then(Value::as_text).unwrap_or_default().into();
            StateRow { lease: text(1), position: text(2), state: text(3) }
        }))
    }

    async fn claim(&mut self, lease: &str) -> Result<()> {
        self.lease = lease.into();
        let (claim, state) = (Transaction::new(), self.state.clone());
        if self.stored().await?.is_some() {
            let claim =
                claim.check_value(&state, row![1], "lease", CompareOperator::LessOrEqual, lease);
            return self.write_now(claim.update(&state, ["lease"], [(row![1], row![lease])])).await;
        }
        if found(self.client.list_tables().await)?.is_none() {
            let database = self.client.database();
            self.client.create_database_if_not_exists(database).await.map_err(error)?;
        }
        let mut columns = vec![Column::new("id", TypeKind::Int32)];
        columns.extend(["lease", "lsn", "state"].map(|name| Column::new(name, TypeKind::Text)));
        let create = CreateTable {
            table: state.clone(),
            columns,
            primary_key: vec!["id".into()],
            if_not_exists: true,
            ..Default::default()
        };
        let claim = claim.operation(Do::CreateTable(create)).check_absent(&state, row![1]);
        self.write_now(claim.insert(&state, [row![1, lease, "", ""]])).await
    }

    async fn forget(&mut self) -> Result<()> {
        self.write_now(Transaction::new().drop_table(&self.state)).await
    }

    async fn begin(&mut self) -> Result<()> {
        let (equal, lease) = (CompareOperator::Equal, &*self.lease);
        self.pending = Transaction::new().check_value(&self.state, row![1], "lease", equal, lease);
        Ok(())
    }

    async fn commit(&mut self, position: &str, state: Option<&str>) -> Result<()> {
        let mut last =
            take(&mut self.pending).update(&self.state, ["lsn"], [(row![1], row![position])]);
        if let Some(state) = state {
            last = last.update(&self.state, ["state"], [(row![1], row![state])]);
        }
        self.pending_bytes = 0;
        self.altered.clear();
        if self.stream.is_none() {
            return self.write_now(last).await;
        }
        self.send(Some(last)).await?;
        self.send(None).await?;
        self.stream = None;
        Ok(())
    }

    async fn describe(&mut self, name: &TableRef) -> Result<Option<TableDef>> {
        if !self.altered.contains(name) {
            self.tables.remove(name);
        }
        let Some(table) = self.table(name).await?.cloned() else { return Ok(None) };
        let parent = |text: &str| {
            let TableName { schema, table } = text.parse().ok()?;
            Some(TableRef { schema, table })
        };
        let convert = |column: &Column| {
            let data_type = DataType::Custom(Arc::new(Hosted(column.clone())));
            let declared = column.column_type().sql_name();
            ColumnDef {
                number: column.id,
                has_default: !column.default_expression.is_empty() || column.identity.is_some(),
                ..ColumnDef::new(column.name.clone(), data_type, declared, column.not_null)
            }
        };
        let reference = |key: &ForeignKey| {
            Some(Reference { parent: parent(&key.parent_table)?, columns: key.columns.clone() })
        };
        let others = self.client.list_tables().await.map_err(error)?;
        let own = TableRef { schema: table.schema.clone(), table: table.name.clone() };
        let mut all_keys = others.iter().flat_map(|other| &other.foreign_keys);
        let indexes = table.unique_indexes.iter().map(|index| index.columns.clone());
        let mirror = (!table.source.is_empty()).then(|| {
            let cause = format!("{name} is a mirror, which only its source writes");
            problem(cause, "sync to another name")
        });
        Ok(Some(TableDef {
            columns: table.columns.iter().map(convert).collect(),
            keys: indexes.chain([table.primary_key.clone()]).collect(),
            references: table.foreign_keys.iter().filter_map(reference).collect(),
            is_referenced: all_keys.any(|key| parent(&key.parent_table).as_ref() == Some(&own)),
            triggers: table.triggers.iter().map(|trigger| trigger.name.clone()).collect(),
            problems: Vec::from_iter(mirror),
            is_cascaded: !table.foreign_keys.is_empty(),
            finds_rows: true,
            finds_whole_rows: true,
            storage: vec![table.id.to_string()],
            ..TableDef::default()
        }))
    }

    async fn create(&mut self, name: &TableRef, columns: &[Column], key: &[String]) -> Result<()> {
        let schema = CreateSchema { name: name.schema.clone(), if_not_exists: true };
        let create = CreateTable {
            table: name.to_string(),
            columns: columns.iter().map(|column| Column { id: 0, ..column.clone() }).collect(),
            primary_key: key.into(),
            if_not_exists: true,
            ..Default::default()
        };
        let both = Transaction::new().operation(Do::CreateSchema(schema));
        self.write_now(both.operation(Do::CreateTable(create))).await
    }

    async fn alter(&mut self, name: &TableRef, alter: Alter<'_>) -> Result<()> {
        let own = name.to_string();
        self.altered.push(name.clone());
        let Some(table) = self.table(name).await? else { return Ok(()) };
        let change = |column: &str| AlterColumn { column: column.into(), ..Default::default() };
        let mut edit = |theirs: &ColumnDef, edit: &dyn Fn(&mut Column)| {
            table.columns.iter_mut().filter(|column| column.name == theirs.name).for_each(edit)
        };
        let actions = match alter {
            Alter::Add(column, fill) => {
                let column = Column { id: 0, not_null: false, ..column.clone() };
                table.columns.push(column.clone());
                let clear =
                    AlterColumn { default_expression: Some("".into()), ..change(&column.name) };
                let add = Action::AddColumn(Column { default_expression: literal(fill), ..column });
                if fill.is_null() { vec![add] } else { vec![add, Action::AlterColumn(clear)] }
            }
            // There is no operation that updates every row, but a new column is NULL in all.
            Alter::Fill(theirs, value) if value.is_null() => {
                let old = table.columns.extract_if(.., |own| own.name == theirs.name).next();
                let new = Vec::from_iter(old.map(|old| Column { id: 0, ..old }));
                table.columns.extend(new.clone());
                let replace =
                    |new: Column| [Action::DropColumn(new.name.clone()), Action::AddColumn(new)];
                new.into_iter().flat_map(replace).collect()
            }
            Alter::Fill(..) => Vec::new(),
            Alter::Rename(theirs, to) => {
                edit(theirs, &|column| column.name = to.into());
                let indexes = table.unique_indexes.iter_mut().flat_map(|index| &mut index.columns);
                let keys = indexes.chain(&mut table.primary_key);
                keys.filter(|name| **name == theirs.name).for_each(|name| *name = to.into());
                self.queue(|pending| pending.rename_column(&own, &theirs.name, to));
                Vec::new()
            }
            Alter::Retype { theirs, ours: to, key, .. } => {
                // A mirrored column can take any type, and only text has a cast to all.
                let is_far = theirs.data_type.coverage(to) == Coverage::None
                    && key.is_empty()
                    && !to.source_type.is_empty();
                let text = Some(TypeKind::Text.into());
                let by_text = is_far.then(|| AlterColumn { r#type: text, ..change(&theirs.name) });
                edit(theirs, &|own| {
                    (own.r#type, own.source_type) = (to.r#type, to.source_type.clone())
                });
                let (r#type, source_type) = (to.r#type, Some(to.source_type.clone()));
                let retype = AlterColumn { r#type, source_type, ..change(&theirs.name) };
                by_text.into_iter().chain([retype]).map(Action::AlterColumn).collect()
            }
            Alter::AllowNull(theirs) => {
                edit(theirs, &|column| column.not_null = false);
                let nullable = AlterColumn { not_null: Some(false), ..change(&theirs.name) };
                vec![Action::AlterColumn(nullable)]
            }
            Alter::Drop(theirs) => {
                table.columns.retain(|column| column.name != theirs.name);
                vec![Action::DropColumn(theirs.name.clone())]
            }
            Alter::DropKey(_) => return Err(unsupported("a table keeps its primary key")),
            Alter::AddKey(key) => {
                table.primary_key = key.iter().map(|own| own.name.clone()).collect();
                let columns = table.primary_key.clone();
                vec![Action::AddPrimaryKey(UniqueIndex { name: String::new(), columns })]
            }
            Alter::LengthenKey(_) | Alter::IndexRows(_) | Alter::UnindexRows => Vec::new(),
            Alter::DropTable => {
                self.tables.remove(name);
                let drop = DropTable { table: own.clone(), if_exists: true };
                self.queue(|pending| pending.operation(Do::DropTable(drop)));
                Vec::new()
            }
        };
        for action in actions {
            self.queue(|pending| pending.alter_table(&own, action));
        }
        Ok(())
    }

    async fn has_rows(&mut self, name: &TableRef) -> Result<bool> {
        let page = self.client.scan(Scan::new(&name.to_string()).max_rows(1)).try_next().await;
        Ok(page.map_err(error)?.is_some_and(|page| !page.rows.is_empty()))
    }

    async fn read(&mut self, layout: &Layout, rows: mpsc::Sender<Vec<Row>>) -> Result<()> {
        let mut pages = self.client.scan(Scan::new(&layout.name.to_string()));
        while let Some(page) = pages.try_next().await.map_err(error)? {
            let position =
                |theirs: &ColumnDef| page.columns.iter().position(|own| own.name == theirs.name);
            let positions = Vec::from_iter(layout.columns.iter().map(position));
            let pick = |mut row: Row| {
                let mut value = |at: Option<usize>| row.values.get_mut(at?).map(take);
                positions.iter().map(|&at| value(at).unwrap_or_default()).collect()
            };
            let batch = page.rows.into_iter().filter_map(|stored| stored.row).map(pick).collect();
            rows.send(batch).await.map_err(receiver_gone)?;
        }
        Ok(())
    }

    /// The rows are not written yet, so each that must exist is checked for, which fails the commit.
    async fn write(&mut self, layout: &Layout, op: Op, rows: &[Row]) -> Result<u64> {
        let (table, (index, key)) = (layout.name.to_string(), self.index(layout));
        let given = layout.columns_of(op);
        // A move has its old key last.
        let positions =
            Vec::from_iter(key.iter().map(|own| given.iter().rposition(|c| c.name == *own)));
        let key_of = |row: &Row| -> Row {
            let value = |at: Option<usize>| row.values.get(at?).cloned();
            positions.iter().map(|&at| value(at).unwrap_or_default()).collect()
        };
        let columns = Vec::from_iter(layout.columns.iter().map(|own| own.name.clone()));
        let has_parents =
            self.tables.get(&layout.name).is_some_and(|own| !own.foreign_keys.is_empty());
        for row in rows.iter().filter(|_| op == Op::Update || (op != Op::Insert && !has_parents)) {
            let (table, index, condition) =
                (table.clone(), index.clone(), Some(check::Condition::Exists(true)));
            self.queue(|pending| {
                pending.operation(Do::Check(Check {
                    table,
                    key: Some(key_of(row)),
                    index,
                    condition,
                }))
            });
        }
        self.queue(|pending| match op {
            Op::Insert => pending.insert_columns(&table, columns, rows.to_vec()),
            Op::Delete => {
                let keys = rows.iter().map(key_of).collect();
                pending.operation(Do::Delete(Delete { table, keys, index }))
            }
            Op::Update | Op::Move => {
                let values = |row: &Row| row.values[..columns.len()].iter().cloned().collect();
                let rows = rows
                    .iter()
                    .map(|row| RowUpdate { key: Some(key_of(row)), values: Some(values(row)) });
                pending.operation(Do::Update(Update {
                    table,
                    rows: rows.collect(),
                    columns,
                    index,
                }))
            }
        });
        self.pending_bytes += rows.iter().map(|row| row.encoded_len() + 8).sum::<usize>();
        if self.pending_bytes >= if self.stream.is_some() { BATCH_BYTES / 2 } else { WRITE_BYTES } {
            let (part, _) = (take(&mut self.pending), take(&mut self.pending_bytes));
            self.send(Some(part)).await?;
        }
        Ok(rows.len() as u64)
    }
}
