//! The commands that bring back a reader whose changes are gone. A node can only say "load a
//! snapshot", as its messages are for any client.

use anyhow::anyhow;
use sillage_client::{Client, Error, Reason, v1::Instance};
use sillage_proto::name::DEFAULT_DATABASE;
pub use sillage_proto::name::shell_word as word;

use super::{capture, filter::Filter};

/// Who is to go on after the snapshot.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Consumer(&'a str),
    NewConsumer(&'a str, &'a Filter),
    /// `changes`, from a place that the user keeps.
    Range(&'a Filter),
}

/// Adds the way back to an error that tells of a lost place. Others stay as they are.
pub async fn explain(
    error: anyhow::Error,
    client: &Client,
    reader: Reader<'_>,
    instances: &[String],
) -> anyhow::Error {
    if error.downcast_ref().is_some_and(is_lost)
        && let Ok(known) = client.list_instances().await
        && let Some(steps) = steps(client.database(), &known, reader, instances)
    {
        return anyhow!("{error}\n{steps}");
    }
    error
}

fn is_lost(error: &Error) -> bool {
    matches!(error.reason, Reason::LsnExpired | Reason::PositionDiverged)
}

/// The way back, unless one of `instances` is no longer `known`.
pub fn steps(
    database: &str,
    known: &[Instance],
    reader: Reader,
    instances: &[String],
) -> Option<String> {
    let mut tables = Vec::new();
    for name in instances {
        let table = capture::table_of(capture::find(known, name)?.schema.as_ref()?).to_string();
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
        Reader::Consumer(name) => (format!("consumer seek {} --snapshot ID", word(name)), "ID"),
        Reader::NewConsumer(name, filter) => {
            let (name, filter) = (word(name), filter.options());
            (format!("consumer create {name} {instances}{filter} --snapshot ID"), "ID")
        }
        Reader::Range(filter) => {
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
        let steps = |name: &str| steps("shop", &known, Reader::Consumer("Jo's"), &[name.into()]);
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
