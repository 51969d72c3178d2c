//! A backend with a toy language, whose statements are split by semicolons:
//!
//! - `ECHO KIND` gives `$1` back.
//! - `ROWS n width` gives n numbered rows with that much text, each made when it is asked for.
//! - `COPY table FROM STDIN (name value, ...)` takes rows, and `COPIED` gives those of the last.
//! - `STALE` gives other columns than it describes.
//! - `PRINT`, `FAIL` and `SLEEP` do that, `SET` does nothing, and `BAD` cannot be described.
//! - Any other is done at once, and `BEGIN`, `COMMIT` and `ROLLBACK` mean what they say.

use std::{collections::VecDeque, num::NonZero, sync::Arc};

use async_trait::async_trait;
use ring::{digest, hmac, pbkdf2};
use sillage_frontend::{Configured, Copying, Description, Event, Verifier, Visitor};
use sillage_pgwire::{Backend, Session};
use sillage_proto::{
    Error, Reason, Result, row,
    v1::{
        Column, Parameter, Ready, Row, TransactionState, TypeKind,
        sql_result::{Columns, Done, Kind, Rows},
    },
};
use tokio::sync::watch;

/// What the sessions have seen and done.
#[derive(Default)]
pub struct Seen {
    pub sessions: usize,
    pub sleeping: bool,
    pub rows_made: i32,
    pub parameters: Vec<Parameter>,
    pub copied: Vec<Row>,
    /// Each text, with a `!` if it ends its batch.
    pub texts: Vec<String>,
}

/// `admin` needs no password, and `ada` has "secret".
#[derive(Default)]
pub struct Fake(pub watch::Sender<Seen>);

#[async_trait]
impl Backend for Fake {
    fn tls(&self) -> Option<Arc<tokio_rustls::rustls::ServerConfig>> {
        None
    }

    fn admit(&self, _: Visitor, _: &str) -> Result<()> {
        Ok(())
    }

    fn record_attempt(&self, _: Visitor, _: &str, _: bool) -> Result<()> {
        Ok(())
    }

    async fn verifier(&self, user: &str) -> Result<Option<Verifier>> {
        let password = match user {
            "admin" => return Ok(None),
            "ada" => "secret",
            _ => "what nobody knows",
        };
        let (rounds, salt, mut salted) =
            (NonZero::new(4096).unwrap(), b"sixteen salt ...", [0; 32]);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, password.as_bytes(), &mut salted);
        let key = |name: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), name);
        Ok(Some(Verifier {
            iterations: rounds.get(),
            salt: salt.to_vec(),
            stored_key: digest::digest(&digest::SHA256, key(b"Client Key").as_ref())
                .as_ref()
                .into(),
            server_key: key(b"Server Key").as_ref().into(),
        }))
    }

    async fn open(
        &self,
        user: &str,
        proven: Option<&Verifier>,
        database: &str,
    ) -> Result<Box<dyn Session>> {
        assert_eq!(proven.is_some(), user != "admin");
        if database != "main" {
            return Err(Error::unknown_database(database));
        }
        self.0.send_modify(|seen| seen.sessions += 1);
        let mut session = Box::<FakeSession>::default();
        session.seen = self.0.clone();
        Ok(session)
    }
}

#[derive(Default)]
struct FakeSession {
    seen: watch::Sender<Seen>,
    canceled: watch::Sender<bool>,
    transaction: TransactionState,
    running: bool,
    failure: Option<Error>,
    statements: VecDeque<String>,
    events: Option<Box<dyn Iterator<Item = Event> + Send + Sync>>,
}

fn kind(name: &str) -> TypeKind {
    TypeKind::from_str_name(&format!("TYPE_KIND_{name}")).unwrap()
}

fn columns(words: &[&str]) -> Option<Vec<Column>> {
    let (id, name) = (Column::new("id", TypeKind::Int32), Column::new("name", TypeKind::Text));
    match words {
        ["ECHO", of, ..] => Some(vec![Column::new("value", kind(of))]),
        ["ROWS" | "COPIED" | "STALE", ..] => Some(vec![id, name]),
        _ => None,
    }
}

fn done(command: &str, rows: Option<u64>) -> Event {
    Event::Result(Kind::Done(Done { command: command.into(), rows, lsn: None }))
}

impl FakeSession {
    fn give(&mut self, events: impl IntoIterator<Item = Event, IntoIter: Send + Sync + 'static>) {
        self.events = Some(Box::new(events.into_iter()));
    }

    fn select<I>(&mut self, columns: Vec<Column>, rows: I)
    where
        I: ExactSizeIterator<Item = Row> + Send + Sync + 'static,
    {
        let end = done("SELECT", Some(rows.len() as u64));
        let rows = rows.map(|row| Kind::Rows(Rows { rows: vec![row] }));
        let results = [Kind::Columns(Columns { columns })].into_iter().chain(rows);
        self.give(results.map(Event::Result).chain([end]));
    }

    async fn run(&mut self, statement: &str) -> Result<()> {
        let words: Vec<_> = statement.split_whitespace().collect();
        let columns = columns(&words).unwrap_or_default();
        match words[..] {
            ["COMMIT" | "ROLLBACK"] => {
                self.transaction = TransactionState::Unspecified;
                self.give([done(statement, None)]);
            }
            _ if self.transaction == TransactionState::Failed => {
                return Err(Error::invalid("roll back").with("sqlstate", "25P02"));
            }
            ["BEGIN" | "START", ..] => {
                self.transaction = TransactionState::Open;
                self.give([done("BEGIN", None)]);
            }
            [] | ["SET", ..] => {}
            ["ECHO", ..] => {
                let row =
                    self.seen.borrow().parameters.iter().flat_map(|p| p.value.clone()).collect();
                self.select(columns, [row].into_iter());
            }
            ["ROWS", count, width] => {
                let (seen, text) = (self.seen.clone(), "x".repeat(width.parse().unwrap()));
                let rows = (0..count.parse::<i32>().unwrap()).map(move |id| {
                    seen.send_modify(|seen| seen.rows_made += 1);
                    row![id, text.as_str()]
                });
                self.select(columns, rows);
            }
            ["COPIED"] => {
                let rows = self.seen.borrow().copied.clone();
                self.select(columns, rows.into_iter());
            }
            ["STALE"] => self.select(columns[..1].to_vec(), [row![1]].into_iter()),
            ["COPY", table, ..] => self.begin_copy(table, statement),
            ["PRINT", text] => self.give([Event::Result(Kind::Notice(text.into()))]),
            ["FAIL"] => {
                return Err(Error::new(Reason::DuplicateKey, "no\0pe").with("constraint", "pk"));
            }
            ["SLEEP"] => {
                self.seen.send_modify(|seen| seen.sleeping = true);
                self.canceled.subscribe().wait_for(|canceled| *canceled).await.unwrap();
            }
            ["INSERT"] => self.give([done("INSERT", Some(3))]),
            _ => self.give([done(statement, None)]),
        }
        Ok(())
    }

    /// The table `names` has one column, and any other has two.
    fn begin_copy(&mut self, table: &str, statement: &str) {
        let columns = columns(&["COPIED"]).unwrap().split_off(usize::from(table == "names"));
        let list = statement.split_once('(').map_or("", |(_, list)| list.trim_end_matches(')'));
        let options = list.split_terminator(", ").map(|option| match option.split_once(' ') {
            Some((name, value)) => (name.to_lowercase(), Some(value.trim_matches('\'').to_owned())),
            None => (option.to_lowercase(), None),
        });
        self.seen.send_modify(|seen| seen.copied.clear());
        self.give([Event::CopyIn(Copying { columns, options: options.collect() })]);
    }
}

#[async_trait]
impl Session for FakeSession {
    /// Accepts any setting, with a warning for each.
    fn configure(&mut self, settings: &[(String, String)]) -> Result<Configured> {
        let warnings = settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        Ok(Configured { warnings, is_read_only: false })
    }

    async fn describe(&mut self, sql: String, _: Vec<TypeKind>) -> Result<Description> {
        assert!(!self.running);
        let words = |statement| str::split_whitespace(statement).collect::<Vec<_>>();
        let parameters = match words(&sql)[..] {
            ["BAD"] => return Err(Error::new(Reason::InvalidSql, "bad")),
            ["ECHO", of, ..] => vec![kind(of)],
            _ => Vec::new(),
        };
        Ok(Description { parameters, columns: sql.split(';').find_map(|s| columns(&words(s))) })
    }

    async fn start(&mut self, sql: String, parameters: Vec<Parameter>, ends_batch: bool) {
        assert!(!std::mem::replace(&mut self.running, true));
        self.canceled.send_replace(false);
        self.seen.send_modify(|seen| {
            seen.parameters = parameters;
            seen.texts.push(format!("{sql}{}", if ends_batch { "!" } else { "" }));
        });
        self.statements = sql.split(';').map(|statement| statement.trim().to_owned()).collect();
    }

    async fn next(&mut self) -> Event {
        assert!(self.running);
        while self.failure.is_none() {
            if *self.canceled.borrow() {
                self.failure = Some(Error::new(Reason::Canceled, "canceled"));
            } else if let Some(event) = self.events.as_mut().and_then(Iterator::next) {
                return event;
            } else if let Some(statement) = self.statements.pop_front() {
                self.failure = self.run(&statement).await.err();
            } else {
                break;
            }
        }
        (self.running, self.events) = (false, None);
        if self.failure.is_some() {
            self.fail_transaction().await;
        }
        let (failure, transaction) = (self.failure.take().map(Into::into), self.transaction.into());
        Event::Ready(Ready { failure, database: "main".into(), transaction })
    }

    async fn copy(&mut self, rows: Result<Option<Vec<Row>>>) {
        match rows {
            Ok(Some(rows)) => self.seen.send_modify(|seen| seen.copied.extend(rows)),
            Ok(None) => {
                let rows = self.seen.borrow().copied.len() as u64;
                self.give([done("COPY", Some(rows))]);
            }
            Err(error) => self.failure = Some(error),
        }
    }

    async fn fail_transaction(&mut self) {
        assert!(!self.running);
        if self.transaction == TransactionState::Open {
            self.transaction = TransactionState::Failed;
        }
    }

    fn canceler(&self) -> Arc<dyn Fn() + Send + Sync> {
        let canceled = self.canceled.clone();
        Arc::new(move || canceled.send_modify(|canceled| *canceled = true))
    }
}

impl Drop for FakeSession {
    fn drop(&mut self) {
        self.seen.send_modify(|seen| seen.sessions -= 1);
    }
}
