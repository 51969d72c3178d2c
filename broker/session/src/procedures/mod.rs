//! The system procedures: finds one by name, binds its arguments and calls it.
//!
//! A procedure that changes something sends the operations that a gRPC client would, so the same
//! code checks its rights. An error carries the number that SQL Server gives it.

mod call;
mod capture;
mod capture_job;
mod help;
mod objects;

use sillage_proto::{
    Error, Reason, excerpt,
    v1::{Column, TypeKind},
};
use sillage_sql::{
    Datum, Stage,
    error::{instead, misuse},
    evaluate,
    syntax::{Expr, Name},
    value::{Casting, cast},
};
use sillage_storage::fault::Result;

use self::call::{Call, Values, numbered};
use crate::{
    context::Context,
    system::{Rows, columns, typed},
};

type Body = fn(&mut Call<'_, '_>) -> Result<Rows>;

/// The arguments of an EXEC: each with its parameter's name, unless it is positional.
type Arguments = [(Option<String>, Option<Expr>)];

/// A parameter's name and type, and its argument if it has one.
type Binding<'e> = (&'static str, TypeKind, Option<&'e Expr>);

pub struct Procedure {
    name: String,
    /// The parameters, in the syntax of [`typed`]. The name of a required parameter ends in `!`.
    parameters: &'static str,
    /// The result columns, in the same syntax. Empty if the procedure returns no rows.
    columns: String,
    body: Body,
}

impl Procedure {
    pub fn find(name: &Name) -> Result<Procedure, Error> {
        let word = name.name.to_lowercase();
        let stem = word.strip_suffix("_change_data_capture");
        let short = stem.filter(|stem| stem.contains("able_")).unwrap_or(&word);
        if !matches!(&*name.schema.as_deref().unwrap_or("sys").to_lowercase(), "sys" | "dbo") {
            return Err(unknown(name));
        }
        let (parameters, columns, body): (_, &str, Body) = match short {
            "sp_cdc_enable_db" => ("", "", capture::enable_database),
            "sp_cdc_disable_db" => ("", "", capture::disable_database),
            "sp_cdc_enable_table" => (capture::ENABLE, "", capture::enable_table),
            "sp_cdc_disable_table" => {
                ("source_schema! source_name! capture_instance!", "", capture::disable_table)
            }
            "sp_cdc_cleanup_change_table" => {
                ("capture_instance! low_water_mark!:lsn threshold:long", "", capture_job::clean_up)
            }
            "sp_cdc_scan" => (
                "maxtrans:long maxscans:long continuous:long pollinginterval:long",
                "",
                capture_job::scan,
            ),
            "sp_cdc_change_job" => (capture_job::CHANGE, "", capture_job::change),
            "sp_cdc_add_job" => (capture_job::ADD, "", capture_job::add),
            "sp_cdc_drop_job" => ("job_type!", "", capture_job::remove),
            "sp_cdc_start_job" => ("job_type", "", |call| capture_job::switch(call, false)),
            "sp_cdc_stop_job" => ("job_type", "", |call| capture_job::switch(call, true)),
            "sp_cdc_help_jobs" => ("", capture_job::COLUMNS, capture_job::help),
            "sp_cdc_help_change_data_capture" => {
                ("source_schema source_name", help::INSTANCES, help::instances)
            }
            "sp_cdc_get_captured_columns" => {
                ("capture_instance!", &help::column_names(), help::captured_columns)
            }
            "sp_cdc_get_ddl_history" => ("capture_instance!", help::HISTORY, help::history),
            "sp_rename" => ("objname! newname! objtype", "", objects::rename),
            "sp_addrolemember" => {
                ("rolename! membername!", "", |call| objects::membership(call, false))
            }
            "sp_droprolemember" => {
                ("rolename! membername!", "", |call| objects::membership(call, true))
            }
            "sp_cdc_generate_wrapper_function" => {
                return Err(instead(short, "CREATE a VIEW over the query function"));
            }
            _ => return Err(unknown(name)),
        };
        Ok(Procedure { name: short.into(), parameters, columns: columns.into(), body })
    }

    pub fn columns(&self) -> Option<Vec<Column>> {
        (!self.columns.is_empty()).then(|| columns(&self.columns))
    }

    /// Matches positional and named arguments to the parameters, in the parameters' order.
    pub fn match_arguments<'e>(&self, arguments: &'e Arguments) -> Result<Vec<Binding<'e>>, Error> {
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
                    let problem = "has too many arguments, or one by place after one by name";
                    return Err(wrong(problem.into()));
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

    /// Evaluates the arguments of an EXEC, and casts each to its parameter's type.
    pub fn evaluate_arguments(
        &self,
        stage: &mut impl Stage,
        arguments: &Arguments,
    ) -> Result<Values> {
        let mut values = Values::new();
        for (name, kind, argument) in self.match_arguments(arguments)? {
            let value = argument.map(|argument| evaluate(stage, argument)).transpose()?;
            if let Some(value) = value.filter(|value| !value.is_null()) {
                values.insert(name, cast(value, kind.into(), Casting::Assignment)?);
            }
        }
        Ok(values)
    }

    /// Runs the procedure, and sends its result.
    pub fn call(&self, cx: &mut Context<'_>, values: Values) -> Result<()> {
        let mut call = Call { cx, values, lsn: None };
        let is_cdc = self.name.starts_with("sp_cdc");
        let number = |reason| (is_cdc && reason == Reason::PermissionDenied).then_some(22904);
        let rows = (self.body)(&mut call).map_err(|fault| numbered(fault, number))?;
        let Some(columns) = self.columns() else { return call.cx.done("CALL", None, call.lsn) };
        let rows = rows.iter().map(|row| row.iter().map(Datum::to_value).collect());
        let count = cx.send_rows(columns, rows)?;
        cx.done("SELECT", Some(count), None)
    }
}

fn unknown(name: &Name) -> Error {
    let message =
        format!("there is no procedure {}; see the SQL reference", excerpt(&name.to_string()));
    Error::new(Reason::UnknownObject, message).with("sqlstate", "42883")
}
