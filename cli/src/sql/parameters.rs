//! The values of `--param`. Each is sent as text, which the node converts to the type that its
//! placeholder needs. A name binds `@name`, and a number binds `$1`, `$2` and so on.

use std::{collections::HashSet, str::FromStr};

use anyhow::{Context, Error, Result, ensure};
use sillage_client::Sql;
use sillage_proto::name;

/// One `NAME=VALUE`.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// The name or number, without a leading `@` or `$`.
    name: String,
    value: String,
}

impl Parameter {
    fn number(&self) -> Option<usize> {
        self.name.parse().ok()
    }
}

impl FromStr for Parameter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Parameter> {
        let pair = text.strip_prefix(['@', '$']).unwrap_or(text).split_once('=');
        let (name, value) = (pair.filter(|(name, _)| !name.trim().is_empty()))
            .context("write a name or a number and its value, as day=2026-01-05 or 1=42")?;
        Ok(Parameter { name: name.trim().into(), value: value.into() })
    }
}

/// A valid set of parameters: no name comes twice, and the numbers run from 1 without a gap.
pub struct Parameters(Vec<Parameter>);

impl Parameters {
    pub fn new(mut all: Vec<Parameter>) -> Result<Parameters> {
        let mut seen = HashSet::new();
        for Parameter { name, .. } in &all {
            ensure!(seen.insert(name::fold(name)), "--param gives {name} twice; give it once");
        }
        all.sort_by_key(Parameter::number);
        for (number, due) in all.iter().filter_map(Parameter::number).zip(1..) {
            ensure!(number == due, "--param gives ${number} but not ${due}; number them from 1");
        }
        Ok(Parameters(all))
    }

    pub fn bind(&self, text: String) -> Sql {
        self.0.iter().fold(Sql::new(text), |sql, one| match one.number() {
            Some(_) => sql.bind(&*one.value),
            None => sql.bind_named(&one.name, &*one.value),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(options: &[&str]) -> Result<Sql> {
        let all = options.iter().map(|option| option.parse()).collect::<Result<_>>()?;
        Ok(Parameters::new(all)?.bind(String::new()))
    }

    #[test]
    fn numbers_give_the_order_and_values_stay_as_typed() {
        let expected = Sql::new("").bind_named("a", " x=1").bind_named("b", "").bind("007");
        assert_eq!(bound(&["$2=z", "@a= x=1", "1=007", "b="]).unwrap(), expected.bind("z"));
    }

    #[test]
    fn gaps_repeats_and_missing_names_are_refused() {
        for options in [&["a"][..], &["=1"], &["@=1"], &["0=a"], &["2=a"], &["a=1", "@A=2"]] {
            assert!(bound(options).is_err(), "{options:?}");
        }
    }
}
