//! Spells out the commands with which a reader recovers once its position has expired or diverged:
//! export the tables, and then resume after the export. The node's error can only say "load a
//! snapshot", as it is written for any client.

use anyhow::{Result, bail};
use sillage_client::{Client, Error, Reason, v1::Instance};
use sillage_proto::name::{DEFAULT_DATABASE, shell_word as word};

use super::{filter::Filter, instances};

/// The reader that has lost its position, and is to resume after the export.
#[derive(Clone, Copy)]
pub enum LostReader<'a> {
    /// An existing consumer, by name.
    Consumer(&'a str),
    /// A consumer that could not be created, with its name and filter.
    NewConsumer(&'a str, &'a Filter),
    /// `changes` without a consumer, where the user keeps track of the position.
    Range(&'a Filter),
}

/// Appends the recovery steps to an error about a lost position. Any other result is returned as
/// it is.
pub async fn explain<T>(
    result: Result<T, impl Into<anyhow::Error>>,
    client: &Client,
    reader: LostReader<'_>,
    instances: &[String],
) -> Result<T> {
    let result = result.map_err(Into::<anyhow::Error>::into);
    if let Err(error) = &result
        && error.downcast_ref().is_some_and(is_lost)
        && let Ok(known) = client.list_instances().await
        && let Some(steps) = steps(client.database(), &known, reader, instances)
    {
        bail!("{error}\n{steps}");
    }
    result
}

fn is_lost(error: &Error) -> bool {
    let has_new_key = error.reason == Reason::NetUnsupported && error.facts.contains_key("lsn");
    has_new_key || matches!(error.reason, Reason::LsnExpired | Reason::PositionDiverged)
}

/// The recovery steps as shell commands, or `None` if one of `instances` is not among the `known`
/// instances.
pub fn steps(
    database: &str,
    known: &[Instance],
    reader: LostReader,
    instances: &[String],
) -> Option<String> {
    let mut tables = Vec::new();
    for name in instances {
        let table = instances::table_of(instances::find(known, name)?.schema.as_ref()?).to_string();
        if !tables.contains(&table) {
            tables.push(table);
        }
    }
    let sillage = match database {
        DEFAULT_DATABASE => "sillage".to_owned(),
        _ => format!("sillage --database {}", word(database)),
    };
    let export = |table: &str, options| {
        let file = format!("{}.csv", table.replace('/', "_"));
        format!("\n  {sillage} export {}{options} --format csv > {}", word(table), word(&file))
    };
    let instances = Vec::from_iter(instances.iter().map(|name| word(name))).join(" ");
    let (resume, printed) = match reader {
        LostReader::Consumer(name) => (format!("consumer seek {} --snapshot ID", word(name)), "ID"),
        LostReader::NewConsumer(name, filter) => {
            let (name, filter) = (word(name), filter.options());
            (format!("consumer create {name} {instances}{filter} --snapshot ID"), "ID")
        }
        LostReader::Range(filter) => {
            (format!("changes {instances}{} --after LSN", filter.options()), "LSN")
        }
    };

    let (first, others) = tables.split_first()?;
    let mut steps = format!(
        "To go on, load the table afresh, and then read from the {printed} that the export prints:\
         {}\n  {sillage} {resume}",
        export(first, " --keep-snapshot")
    );
    if !others.is_empty() {
        steps +=
            "\nThen load the other tables. Skip each one's changes up to the LSN of its export:";
        steps.extend(others.iter().map(|table| export(table, "")));
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use sillage_client::v1::ChangeSchema;

    use super::*;

    #[test]
    fn the_steps_can_be_pasted_into_a_shell() {
        let schema = ChangeSchema {
            instance: "lines".into(),
            table_schema: "dbo".into(),
            table_name: "order lines".into(),
            ..Default::default()
        };
        let known = [Instance { schema: Some(schema), ..Default::default() }];
        let steps =
            |name: &str| steps("shop", &known, LostReader::Consumer("Jo's"), &[name.into()]);
        assert_eq!(
            Vec::from_iter(steps("lines").unwrap().lines().skip(1).map(str::trim)),
            [
                "sillage --database shop export 'dbo.order lines' --keep-snapshot --format csv > \
                 'dbo.order lines.csv'",
                r"sillage --database shop consumer seek 'Jo'\''s' --snapshot ID"
            ]
        );
        assert_eq!(steps("dropped"), None);
    }
}
