//! The options of `sillage source`, which mirrors tables of another database, and its command `status`.

use anyhow::Result;
use sillage_client::{
    Client,
    v1::{AlterJobRequest, Job, SourceSettings, SourceTable, job::Kind},
};
use sillage_proto::name::split_column;

use super::options::{Help, NewJob, PasswordOptions, table_settings};

#[derive(clap::Args)]
pub struct NewSource {
    /// Names the source, and the database of its mirrors
    name: String,
    /// postgres://user@host/name, mysql://user@host/name or mariadb://user@host/name
    url: String,
    #[command(flatten)]
    tables: Tables,
    /// A publication that exists in PostgreSQL, for a user who does not own the tables
    #[arg(long, value_name = "NAME")]
    publication: Option<String>,
    #[command(flatten)]
    password: PasswordOptions,
}

#[derive(clap::Args)]
pub struct Tables {
    /// Mirror every table, those that are created later too
    #[arg(long)]
    all: bool,
    /// Tables that --all leaves out, such as 'audit.*'. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    except: Vec<String>,
    /// A table to mirror. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE")]
    table: Vec<String>,
    /// A column that never reaches the cluster. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE.COLUMN")]
    exclude: Vec<String>,
    /// A column to mirror although it may hold what an excluded one does
    #[arg(long, value_name = "SCHEMA.TABLE.COLUMN")]
    include: Vec<String>,
    /// How much of one core of the server the search for drift may take; 0 ends it [default: 1]
    #[arg(long, value_name = "PERCENT")]
    drift_percent: Option<f64>,
}

#[derive(clap::Args)]
pub struct Alteration {
    #[command(flatten)]
    tables: Tables,
    /// Drop this table's mirror, with its changes. Repeat it for more
    #[arg(long, value_name = "SCHEMA.TABLE")]
    remove_table: Vec<String>,
    /// Take back an --except, or a --remove-table under --all. Repeat it for more
    #[arg(long, value_name = "PATTERN")]
    remove_except: Vec<String>,
}

impl Tables {
    /// `stored` are the settings that the source of `url` has already.
    fn settings(self, stored: &SourceSettings, url: &str) -> Result<SourceSettings> {
        let is_mysql = url.starts_with("mysql:") || url.starts_with("mariadb:");
        let database = url.split('?').next().and_then(|path| path.rsplit('/').next());
        let schema = database.filter(|_| is_mysql).unwrap_or("public");
        let listed = stored.tables.iter().map(|own| own.table.clone());
        let mut tables =
            Vec::from_iter(listed.chain(self.table).map(|own| (own, SourceTable::default())));
        for (columns, is_excluded) in [(&self.exclude, true), (&self.include, false)] {
            for text in columns {
                let (table, column) = split_column(text)?;
                let own = table_settings(&mut tables, self.all || stored.all, table, schema)?;
                if is_excluded { &mut own.excluded_columns } else { &mut own.included_columns }
                    .push(column);
            }
        }
        let is_new = |(n, (_, own)): &(usize, _)| {
            *n >= stored.tables.len() || *own != SourceTable::default()
        };
        let tables = tables.into_iter().enumerate().filter(is_new);
        let tables = tables.map(|(_, (table, own))| SourceTable { table, ..own }).collect();
        let Tables { all, except, drift_percent, .. } = self;
        Ok(SourceSettings { tables, all, except, drift_percent, publication: String::new() })
    }
}

impl NewJob for NewSource {
    const NOUN: &str = "source";
    const HELP: Help = Help {
        add: "Check a database, copy its tables into the database NAME, and follow them",
        check: "Only say what `add` would find wrong, and how much it would copy",
        alter: "Give a source other tables or columns, or another URL of the same database",
        url: "Where the database now is",
    };
    type Alteration = Alteration;

    fn job(self, _: &Client) -> Result<Job> {
        let mut settings = self.tables.settings(&SourceSettings::default(), &self.url)?;
        anyhow::ensure!(
            settings.all || !settings.tables.is_empty(),
            "no table is named; give --table or --all"
        );
        settings.publication = self.publication.unwrap_or_default();
        let connection = Some(self.password.connection(self.url)?);
        let kind = Some(Kind::Source(settings));
        Ok(Job { database: self.name.clone(), name: self.name, connection, kind })
    }

    fn alteration(options: Alteration, job: Job) -> Result<AlterJobRequest> {
        let stored =
            if let Some(Kind::Source(stored)) = job.kind { stored } else { Default::default() };
        let SourceSettings { tables, all, except, drift_percent, .. } =
            options.tables.settings(&stored, &job.connection.unwrap_or_default().url)?;
        let (source_tables, remove_tables) = (tables, options.remove_table);
        Ok(AlterJobRequest {
            source_tables,
            remove_tables,
            all,
            except,
            remove_except: options.remove_except,
            drift_percent,
            ..Default::default()
        })
    }
}
