//! The system procedures. One that changes something sends the operations that a gRPC caller would,
//! and the same code checks its rights. A refusal carries SQL Server's number for it.

mod capture;
mod help;
mod jobs;
mod objects;

use std::collections::BTreeMap;

use sillage_core::state::Rights;
use sillage_proto::{
    Error, Reason, excerpt,
    v1::{Column, Operation, TypeKind, operation},
};
use sillage_sql::{
    Datum, Stage,
    error::{instead, misuse},
    evaluate,
    syntax::{Expr, Name},
    value::{Casting, cast},
};
use sillage_storage::fault::{Fault, Result};

use crate::{
    session::Runner,
    system::{Builtins, Rows, columns, typed},
};

type Body = fn(&mut Call<'_, '_>) -> Result<Rows>;

type Argument<'e> = (&'static str, TypeKind, Option<&'e Expr>);

pub struct Procedure {
    name: String,
    /// Those that must be given end in `!`.
    parameters: &'static str,
    /// Empty if it gives no rows.
    columns: String,
    body: Body,
}

/// One call of a procedure.
pub struct Call<'a, 'r> {
    runner: &'a mut Runner<'r>,
    /// Without those that are NULL.
    values: BTreeMap<&'static str, Datum>,
    lsn: Option<sillage_proto::Lsn>,
}

fn refusal(number: u32, message: impl Into<String>) -> Fault {
    Error::invalid(message).with("number", number).into()
}

/// Gives a refusal SQL Server's number, unless it has one.
fn numbered(fault: Fault, number: impl Fn(Reason) -> Option<u32>) -> Fault {
    match fault {
        Fault::Refused(error) if !error.facts.contains_key("number") => {
            match number(error.reason) {
                Some(number) => error.with("number", number).into(),
                None => error.into(),
            }
        }
        other => other,
    }
}

impl Procedure {
    pub fn find(name: &Name) -> Result<Procedure, Error> {
        let word = name.name.to_lowercase();
        let short = word
            .strip_suffix("_change_data_capture")
            .filter(|short| short.contains("able_"))
            .unwrap_or(&word);
        let (parameters, columns, body): (_, String, Body) = match short {
            _ if name
                .schema
                .as_deref()
                .is_some_and(|schema| !["sys", "dbo"].contains(&&*schema.to_lowercase())) =>
            {
                return Err(unknown(name));
            }
            "sp_cdc_enable_db" => ("", "".into(), capture::enable_database),
            "sp_cdc_disable_db" => ("", "".into(), capture::disable_database),
            "sp_cdc_enable_table" => (capture::ENABLE, "".into(), capture::enable_table),
            "sp_cdc_disable_table" => {
                ("source_schema! source_name! capture_instance!", "".into(), capture::disable_table)
            }
            "sp_cdc_cleanup_change_table" => {
                ("capture_instance! low_water_mark!:lsn threshold:long", "".into(), jobs::clean_up)
            }
            "sp_cdc_scan" => (
                "maxtrans:long maxscans:long continuous:long pollinginterval:long",
                "".into(),
                jobs::scan,
            ),
            "sp_cdc_change_job" => (jobs::CHANGE, "".into(), jobs::change),
            "sp_cdc_add_job" => (jobs::ADD, "".into(), jobs::add),
            "sp_cdc_drop_job" => ("job_type!", "".into(), jobs::remove),
            "sp_cdc_start_job" => ("job_type", "".into(), |call| jobs::switch(call, false)),
            "sp_cdc_stop_job" => ("job_type", "".into(), |call| jobs::switch(call, true)),
            "sp_cdc_help_jobs" => ("", jobs::COLUMNS.into(), jobs::help),
            "sp_cdc_help_change_data_capture" => {
                ("source_schema source_name", help::INSTANCES.into(), help::instances)
            }
            "sp_cdc_get_captured_columns" => {
                ("capture_instance!", help::column_names(), help::captured_columns)
            }
            "sp_cdc_get_ddl_history" => ("capture_instance!", help::HISTORY.into(), help::history),
            "sp_rename" => ("objname! newname! objtype", "".into(), objects::rename),
            "sp_addrolemember" => {
                ("rolename! membername!", "".into(), |call| objects::membership(call, false))
            }
            "sp_droprolemember" => {
                ("rolename! membername!", "".into(), |call| objects::membership(call, true))
            }
            "sp_cdc_generate_wrapper_function" => {
                return Err(instead(short, "CREATE a VIEW over the query function"));
            }
            _ => return Err(unknown(name)),
        };
        Ok(Procedure { name: short.into(), parameters, columns, body })
    }

    pub fn columns(&self) -> Option<Vec<Column>> {
        (!self.columns.is_empty()).then(|| columns(&self.columns))
    }

    /// Each parameter with its type, and its argument if it has one.
    pub fn arrange<'e>(
        &self,
        arguments: &'e [(Option<String>, Option<Expr>)],
    ) -> Result<Vec<Argument<'e>>, Error> {
        let (parameters, mut is_named) = (Vec::from_iter(typed(self.parameters)), false);
        let names: Vec<_> = parameters.iter().map(|(name, _)| name.trim_end_matches('!')).collect();
        let wrong = |problem: String| {
            let known =
                if names.is_empty() { "none".into() } else { format!("@{}", names.join(", @")) };
            misuse("42883", format!("{} {problem}; its parameters are {known}", self.name))
        };
        let mut given = vec![None; names.len()];
        for (n, (name, value)) in arguments.iter().enumerate() {
            is_named |= name.is_some();
            let place = match name {
                Some(name) => names
                    .iter()
                    .position(|known| known == name)
                    .ok_or_else(|| wrong(format!("has no parameter {}", excerpt(name))))?,
                None if is_named || n >= names.len() => {
                    return Err(wrong(
                        "has too many arguments, or one by place after one by name".into(),
                    ));
                }
                None => n,
            };
            if given[place].replace(value.as_ref()).is_some() {
                return Err(wrong(format!("is given @{} twice", names[place])));
            }
        }
        let each =
            parameters.iter().zip(&names).zip(given).map(|(((marked, kind), name), value)| {
                match value.flatten() {
                    None if marked.ends_with('!') => {
                        Err(wrong(format!("needs @{name}, if only NULL")).with("number", 201))
                    }
                    value => Ok((*name, *kind, value)),
                }
            });
        each.collect()
    }
}

fn unknown(name: &Name) -> Error {
    let message =
        format!("there is no procedure {}; see the SQL reference", excerpt(&name.to_string()));
    Error::new(Reason::UnknownObject, message).with("sqlstate", "42883")
}

impl Call<'_, '_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_text()
    }

    fn int(&self, name: &str) -> Option<i64> {
        self.values.get(name)?.as_int()
    }

    fn look<T>(&mut self, look: impl FnOnce(&Builtins<'_>, &Rights) -> Result<T>) -> Result<T> {
        self.runner
            .session
            .with_work(self.runner.client, |work, driver, _| look(&driver.system, work.rights()))
    }

    fn apply(&mut self, kind: operation::Kind) -> Result<Rows> {
        self.lsn = self.runner.operations(vec![Operation { kind: Some(kind) }])?;
        Ok(Rows::new())
    }

    fn remark(&mut self, text: &str) -> Result<()> {
        self.runner.print(text.into())
    }
}

impl Runner<'_> {
    pub fn execute(
        &mut self,
        name: &Name,
        arguments: &[(Option<String>, Option<Expr>)],
        status: Option<&str>,
    ) -> Result<()> {
        name.check_database(&self.session.database)?;
        let (procedure, mut values) = (Procedure::find(name)?, BTreeMap::new());
        for (name, kind, argument) in procedure.arrange(arguments)? {
            let value = argument
                .map(|argument| evaluate(self, argument))
                .transpose()?
                .filter(|value| !value.is_null());
            values.extend(
                value
                    .map(|value| cast(value, kind.into(), Casting::Assignment))
                    .transpose()?
                    .map(|value| (name, value)),
            );
        }
        // A failure ends the text, so a status is only ever that of success.
        status.map(|name| self.variables().assign(name, 0.into())).transpose()?;
        let mut call = Call { runner: self, values, lsn: None };
        let is_denied = |reason| {
            (reason == Reason::PermissionDenied && procedure.name.starts_with("sp_cdc"))
                .then_some(22904)
        };
        let (rows, lsn) =
            ((procedure.body)(&mut call).map_err(|fault| numbered(fault, is_denied))?, call.lsn);
        match procedure.columns() {
            Some(columns) => self.give(
                "SELECT",
                columns,
                rows.iter().map(|row| row.iter().map(Datum::to_value).collect()),
            ),
            None => self.done("CALL", None, lsn),
        }
    }
}
