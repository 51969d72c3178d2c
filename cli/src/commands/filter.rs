//! The options with which `changes` and `consumer create` leave out changes and columns. They make
//! one filter for all the instances, which the node applies.

use sillage_client::v1::{ChangeFilter, ChangeKind, ChangeSchema};
use sillage_proto::name;

use crate::output::label;

#[derive(clap::Args)]
pub struct Filter {
    /// Only rows that meet this SQL condition. One that an update moves in or out comes as an
    /// insert or a delete
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,
    /// Only these columns and the key, and only the updates that change one of them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Only these kinds of change
    #[arg(long, value_name = "OP,...", value_delimiter = ',', value_enum, ignore_case = true)]
    ops: Vec<Op>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Op {
    Insert,
    Update,
    Delete,
}

const KINDS: [(Op, ChangeKind); 3] = [
    (Op::Insert, ChangeKind::Insert),
    (Op::Update, ChangeKind::Update),
    (Op::Delete, ChangeKind::Delete),
];

impl Filter {
    /// The filter as the API takes it, or `None` if no option was given.
    pub fn wire(&self) -> Option<ChangeFilter> {
        // In a fixed order however they were typed, as an existing consumer's filter must equal
        // this.
        let kinds = KINDS.iter().filter(|(op, _)| self.ops.contains(op));
        let filter = ChangeFilter {
            instance: String::new(),
            condition: self.condition.clone().unwrap_or_default(),
            columns: self.columns.iter().map(|column| column.trim().to_owned()).collect(),
            kinds: kinds.map(|&(_, kind)| kind.into()).collect(),
            key: Vec::new(),
        };
        (filter != ChangeFilter::default()).then_some(filter)
    }

    /// The options as they would be typed in a shell, each preceded by a space.
    pub fn options(&self) -> String {
        self.wire().as_ref().map(options).unwrap_or_default()
    }
}

fn options(filter: &ChangeFilter) -> String {
    let op = |kind: ChangeKind| label(kind.as_str_name());
    let options = [
        ("where", filter.condition.clone()),
        ("columns", filter.columns.join(",")),
        ("ops", Vec::from_iter(filter.kinds().map(op)).join(",")),
    ];
    let given = options.iter().filter(|(_, text)| !text.is_empty());
    given.map(|(option, text)| format!(" --{option} {}", name::shell_word(text))).collect()
}

/// Shows a consumer's filters as options. A filter for a single instance is preceded by that
/// instance's name.
pub fn describe(filters: &[ChangeFilter]) -> String {
    let one = |filter: &ChangeFilter| format!("{}{}", filter.instance, options(filter));
    Vec::from_iter(filters.iter().map(one)).join("; ").trim_start().to_owned()
}

/// A schema with only the columns that `filters` let through.
pub fn narrow(mut schema: ChangeSchema, filters: &[ChangeFilter]) -> ChangeSchema {
    let of = |instance| filters.iter().find(|filter| name::matches(&filter.instance, instance));
    if let Some(filter) = of(&schema.instance).or(of("")).filter(|one| !one.columns.is_empty()) {
        let wanted = || schema.key.iter().chain(&filter.columns);
        schema.columns.retain(|column| wanted().any(|name| name::matches(name, &column.name)));
    }
    schema
}

#[cfg(test)]
mod tests {
    use sillage_client::v1::{Column, TypeKind};

    use super::*;

    #[test]
    fn the_options_make_one_filter_or_none() {
        assert_eq!(Filter { condition: None, columns: Vec::new(), ops: Vec::new() }.wire(), None);
        let (condition, columns) = (Some("a > 1".into()), vec![" B".into()]);
        let filter = Filter { condition, columns, ops: vec![Op::Delete, Op::Insert, Op::Delete] };
        let filters = Vec::from_iter(filter.wire());
        assert_eq!(describe(&filters), "--where 'a > 1' --columns B --ops insert,delete");

        let columns = ["id", "a", "b"].map(|name| Column::new(name, TypeKind::Int64)).into();
        let (instance, key) = ("t".into(), vec!["id".into()]);
        let schema =
            narrow(ChangeSchema { instance, columns, key, ..Default::default() }, &filters);
        assert_eq!(Vec::from_iter(schema.columns.iter().map(|column| &column.name)), ["id", "b"]);
    }
}
