//! The options that sources and syncs share, and the trait for those that differ.

use anyhow::{Result, bail, ensure};
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Connection, Job, connection::Password},
};
use sillage_proto::{excerpt, name};

/// The options of `add` and `check` for one kind of job, and all else that sets that kind apart.
pub trait NewJob: clap::Args {
    /// `source` or `sync`, as messages call this kind.
    const NOUN: &str;
    const HELP: Help;
    /// The options of `alter`, beside the connection's.
    type Alteration: clap::Args;

    /// The job that these options describe.
    fn job(self, client: &Client) -> Result<Job>;
    /// The request of `alter`, without the job's name and connection. `job` is as it is now.
    fn alteration(options: Self::Alteration, job: Job) -> Result<AlterJobRequest>;
}

/// The help text that differs by kind of job: that of three subcommands, and of `alter --url`.
pub struct Help {
    pub add: &'static str,
    pub check: &'static str,
    pub alter: &'static str,
    pub url: &'static str,
}

#[derive(clap::Args)]
pub struct PasswordOptions {
    /// A file on every node that holds the password, or a webhook's secret, which is then not stored
    #[arg(long, alias = "secret-file", value_name = "PATH")]
    password_file: Option<std::path::PathBuf>,
    /// An environment variable of every node that holds it
    #[arg(long, alias = "secret-env", value_name = "NAME", conflicts_with = "password_file")]
    password_env: Option<String>,
}

impl PasswordOptions {
    /// The connection to `url`, with a reference to its password if one was given.
    pub fn connection(self, url: String) -> Result<Connection> {
        let file = self.password_file.map(std::path::absolute).transpose()?;
        let file = file.map(|path| Password::PasswordFile(path.to_string_lossy().into()));
        Ok(Connection { url, password: file.or(self.password_env.map(Password::PasswordEnv)) })
    }

    /// The connection for `alter`, or `None` if the job keeps its connection.
    pub fn new_connection(self, url: Option<String>) -> Result<Option<Connection>> {
        let has_password = self.password_file.is_some() || self.password_env.is_some();
        ensure!(url.is_some() || !has_password, "a password goes with its URL; add --url");
        url.map(|url| self.connection(url)).transpose()
    }
}

/// Finds the settings of `table` among those that `--table` named. With `--all`, a missing entry is
/// added. `schema` is the schema of a name that has none.
pub fn table_settings<'a, T: Default>(
    tables: &'a mut Vec<(String, T)>,
    all: bool,
    table: &str,
    schema: &str,
) -> Result<&'a mut T> {
    let full =
        |name: &str| if name.contains('.') { name.to_owned() } else { format!("{schema}.{name}") };
    let wanted = full(table);
    let index = match tables.iter().position(|(known, _)| name::matches(&full(known), &wanted)) {
        Some(index) => index,
        None if all => {
            tables.push((table.into(), T::default()));
            tables.len() - 1
        }
        None => bail!("an option is for {}, which no --table names; add that", excerpt(table)),
    };
    Ok(&mut tables[index].1)
}
