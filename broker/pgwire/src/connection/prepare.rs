//! The messages of the extended query protocol that run nothing: Parse, Bind, Describe and Close.

use std::sync::{Arc, OnceLock};

use pgwire::{
    api::Type,
    messages::{
        data::{NoData, ParameterDescription},
        extendedquery::{
            Bind, BindComplete, Close, CloseComplete, Describe, Parse, ParseComplete,
            TARGET_TYPE_BYTE_PORTAL as PORTAL, TARGET_TYPE_BYTE_STATEMENT as STATEMENT,
        },
    },
};
use sillage_proto::{
    Error, Result,
    v1::{Parameter, TypeKind, value::Kind},
};

use super::{Abort, Connection, portal::Portal, statement::Statement};
use crate::{
    error::violation,
    reply,
    types::{self, Formats},
};

impl Connection<'_> {
    pub(super) async fn parse(&mut self, parse: Parse) -> Result<(), Abort> {
        let name = parse.name.unwrap_or_default();
        if name.is_empty() {
            self.statements.remove("");
        }
        let declared: Vec<_> =
            parse.type_oids.into_iter().map(types::declared).collect::<Result<_>>()?;
        let kinds =
            declared.iter().map(|of| of.as_ref().map_or(TypeKind::Unspecified, types::kind_of));
        let kinds = kinds.collect();
        self.buffer_suspended().await?;
        let described =
            self.wire.wait_for(self.session.describe(parse.query.clone(), kinds)).await??;
        let count = declared.len().max(described.parameters.len());
        if count > u16::MAX.into() {
            return Err(Error::limit(u16::MAX, "the statement has too many parameters").into());
        }
        let parameters = (0..count).map(|index| {
            let found = described.parameters.get(index).copied().unwrap_or_default();
            declared.get(index).cloned().flatten().unwrap_or_else(|| types::of_column(found.into()))
        });
        let parameters = parameters.collect();
        let (sql, columns) = (parse.query, described.columns);
        let statement = Statement { sql, parameters, columns, stale: OnceLock::new() };
        let bytes = statement.bytes();
        self.statements.add(name, Arc::new(statement), bytes)?;
        Ok(self.wire.send(ParseComplete::new())?)
    }

    pub(super) async fn bind(&mut self, bind: Bind) -> Result<(), Abort> {
        let statement = self.statements.get(bind.statement_name.as_deref().unwrap_or(""))?.clone();
        let parameters = statement.read_parameters(&bind)?;
        let formats = match &statement.columns {
            Some(columns) => Formats::new(&bind.result_column_format_codes, columns.len())?,
            None => Formats::default(),
        };
        let name = bind.portal_name.unwrap_or_default();
        if name.is_empty() {
            self.close_portal("").await?;
        }
        // The statement counts too, as the portal keeps it after it is closed.
        let bytes = statement.bytes() + parameters.iter().map(parameter_bytes).sum::<usize>();
        self.portals.add(name, Portal::new(statement, parameters, formats), bytes)?;
        Ok(self.wire.send(BindComplete::new())?)
    }

    pub(super) fn describe(&mut self, describe: Describe) -> Result<(), Abort> {
        let (name, text) = (describe.name.unwrap_or_default(), Formats::default());
        let (statement, formats) = match describe.target_type {
            STATEMENT => {
                let statement = self.statements.get(&name)?;
                let oids = statement.parameters.iter().map(Type::oid).collect();
                self.wire.send(ParameterDescription::new(oids))?;
                (statement, &text)
            }
            PORTAL => self.portals.get(&name).map(|portal| (&portal.statement, &portal.formats))?,
            _ => return Err(violation("describe a statement or a portal").into()),
        };
        Ok(match &statement.columns {
            Some(columns) => self.wire.send(reply::columns(columns, formats)?),
            None => self.wire.send(NoData::new()),
        }?)
    }

    pub(super) async fn close(&mut self, close: Close) -> Result<(), Abort> {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            STATEMENT => drop(self.statements.remove(&name)),
            PORTAL => self.close_portal(&name).await?,
            _ => return Err(violation("close a statement or a portal").into()),
        }
        Ok(self.wire.send(CloseComplete::new())?)
    }
}

fn parameter_bytes(parameter: &Parameter) -> usize {
    size_of::<Parameter>()
        + match parameter.value.as_ref().and_then(|value| value.kind.as_ref()) {
            Some(Kind::TextValue(text)) => text.len(),
            Some(Kind::BytesValue(bytes)) => bytes.len(),
            _ => 0,
        }
}
