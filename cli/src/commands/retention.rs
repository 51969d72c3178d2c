//! `sillage retention`: shows and sets how long the changes of a database, or of one capture
//! instance, are kept.

use anyhow::Result;
use serde_json::{Value, json};
use sillage_client::{
    Client, Error, Transaction,
    v1::{Instance, Retention},
};

use super::{database, instances};
use crate::{
    amount::{self, Limit},
    output::{self, Format},
};

/// The columns of [`cells`].
pub const COLUMNS: [&str; 3] = ["max_age", "max_hold", "max_size"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the limits of the database and of each instance, and the size of their changes
    Show,
    /// Change some limits. The others stay as they are
    #[command(after_help = "A DURATION is 3d, 90m or \"1 day\". A SIZE is 500MB or 2GiB.")]
    Set {
        /// The capture instance [default: the database]
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
        #[command(flatten)]
        limits: Limits,
    },
    /// Go back to the defaults, or make an instance follow its database again
    Reset {
        /// The capture instance [default: the database]
        #[arg(long, value_name = "NAME")]
        instance: Option<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub struct Limits {
    /// Remove changes that are older than this
    #[arg(long, value_name = "DURATION", value_parser = amount::parse_duration)]
    max_age: Option<sillage_proto::Duration>,
    /// Keep them up to this much longer for a consumer that has not read them
    #[arg(long, value_name = "DURATION", value_parser = amount::parse_duration)]
    max_hold: Option<sillage_proto::Duration>,
    /// Remove the oldest changes, read or not, while all take more disk than this
    #[arg(long, value_name = "SIZE|none", value_parser = amount::parse_size)]
    max_size: Option<Limit<u64>>,
}

impl Limits {
    /// `old`, with the limits that were given replaced.
    fn over(self, old: Retention) -> Retention {
        Retention {
            max_age: self.max_age.or(old.max_age),
            max_hold: self.max_hold.or(old.max_hold),
            max_bytes: self.max_size.map_or(old.max_bytes, |limit| limit.max),
        }
    }
}

pub async fn run(command: Command, client: &Client, format: Format) -> Result<()> {
    let (instance, limits) = match command {
        Command::Show => return show(client, format).await,
        Command::Set { instance, limits } => (instance, Some(limits)),
        Command::Reset { instance } => (instance, None),
    };
    let old = match &instance {
        None => database::current(client).await?.retention,
        Some(name) => {
            let instances = client.list_instances().await?;
            let unknown = || Error::unknown_instance(name, client.database());
            instances::find(&instances, name).ok_or_else(unknown)?.retention
        }
    };
    let new = limits.map(|limits| limits.over(old.unwrap_or_default())).unwrap_or_default();
    client.write(Transaction::new().set_retention(instance.as_deref(), new)).await?;
    show(client, format).await
}

async fn show(client: &Client, format: Format) -> Result<()> {
    let database = database::current(client).await?;
    let instances = client.list_instances().await?;
    let retention = database.retention.unwrap_or_default();
    let record = |scope: &str, name: &str, limits, bytes, inherited: Vec<&str>| {
        let mut record = vec![json!(scope), json!(name)];
        record.extend(cells(format, limits));
        record.extend([amount::size_cell(format, bytes), json!(inherited)]);
        Value::from(record)
    };
    let bytes = instances.iter().map(|instance| instance.bytes).sum();
    let mut records = vec![record("database", &database.name, retention, bytes, Vec::new())];
    for instance in &instances {
        let name = instance.schema.as_ref().map_or("", |schema| &schema.instance);
        let own = instance.retention.unwrap_or_default();
        let absent = [own.max_age.is_none(), own.max_hold.is_none(), own.max_bytes.is_none()];
        let inherited = COLUMNS.into_iter().zip(absent).filter(|(_, absent)| *absent);
        let inherited = inherited.map(|(column, _)| column).collect();
        let limits = in_force(instance, retention);
        records.push(record("instance", name, limits, instance.bytes, inherited));
    }
    let names = [&["scope", "name"][..], &COLUMNS, &["size", "inherited"]].concat();
    Ok(output::records(format, &names, records)?)
}

/// The limits that apply to an instance: its own, and its database's for any that it does not set.
pub fn in_force(instance: &Instance, database: Retention) -> Retention {
    let own = instance.retention.unwrap_or_default();
    Retention {
        max_age: own.max_age.or(database.max_age),
        max_hold: own.max_hold.or(database.max_hold),
        max_bytes: own.max_bytes.or(database.max_bytes),
    }
}

/// The limits as the cells of a record, in the order of [`COLUMNS`].
pub fn cells(format: Format, retention: Retention) -> [Value; 3] {
    let max_size = retention.max_bytes.map(|bytes| amount::size_cell(format, bytes));
    [
        amount::duration_cell(format, retention.max_age),
        amount::duration_cell(format, retention.max_hold),
        amount::limit_cell(format, max_size),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_keeps_the_limits_that_it_is_not_given() {
        let (day, hour) = (amount::parse_duration("1d").ok(), amount::parse_duration("1h").ok());
        let old = Retention { max_age: day, max_hold: None, max_bytes: Some(5) };
        let set = |max_hold, max_size| Limits { max_age: None, max_hold, max_size }.over(old);
        assert_eq!(set(hour, None), Retention { max_hold: hour, ..old });
        assert_eq!(set(None, Some(Limit { max: None })), Retention { max_bytes: None, ..old });
    }
}
