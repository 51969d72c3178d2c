//! A prepared statement: its text, and the types that the session reported when it was parsed. It
//! holds no plan, as the session gets the text anew for each execution.

use std::sync::OnceLock;

use pgwire::{api::Type, messages::extendedquery::Bind};
use sillage_proto::{
    Error, Result,
    v1::{Column, Parameter, Value},
};

use crate::{
    error::{at, violation},
    types::{self, Formats},
    value,
};

pub struct Statement {
    pub sql: String,
    pub parameters: Vec<Type>,
    pub columns: Option<Vec<Column>>,
    /// Set once an execution has returned other columns than were described. Later executions fail
    /// with this error without running.
    pub stale: OnceLock<Error>,
}

impl Statement {
    /// An estimate of the statement's size in memory.
    pub fn bytes(&self) -> usize {
        let columns = self.columns.iter().flatten();
        let columns: usize = columns.map(|column| size_of::<Column>() + column.name.len()).sum();
        self.sql.len() + size_of_val(&self.parameters[..]) + columns
    }

    /// Decodes the parameter values of a Bind message.
    pub fn read_parameters(&self, bind: &Bind) -> Result<Vec<Parameter>> {
        let (given, needed) = (bind.parameters.len(), self.parameters.len());
        if given != needed {
            return Err(violation(format!("the statement takes {needed} parameters, not {given}")));
        }
        let formats = Formats::new(&bind.parameter_format_codes, given)?;
        let mut parameters = Vec::with_capacity(given);
        for (index, (bytes, of)) in bind.parameters.iter().zip(&self.parameters).enumerate() {
            let value = match bytes {
                Some(bytes) => value::read_parameter(bytes, of, formats.of(index))
                    .map_err(|error| at(&format!("parameter ${}", index + 1), error))?,
                None => Value::NULL,
            };
            let kind = types::kind_of(of).into();
            parameters.push(Parameter { name: String::new(), value: Some(value), r#type: kind });
        }
        Ok(parameters)
    }
}
