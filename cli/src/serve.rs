//! `sillage serve`: turns the options into a node's configuration, and runs the node until a signal
//! stops it. `settings` has already merged the variables and the config file into the options.

use std::{fs, io::IsTerminal, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sillage_broker::{Config, Filegroup, Founder, TlsFiles};
use tokio::sync::watch;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::{login::Login, output, signals, tls::Tls};

/// The default log filter. It hides the `info` lines of the stores, which are of no use to an
/// operator.
const DEFAULT_LOG: &str = "warn,sillage_broker=info";

/// The default DNS name in every node's certificate, by which nodes authenticate each other.
pub const PEER_NAME: &str = "sillage-peer";

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(
    after_help = "Each option is also a variable, as SILLAGE_PEER_LISTEN for --peer-listen, and a key \
                        of the --config file. A flag beats a variable, and that beats the file."
)]
pub struct Args {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The node's data folder, which is made if it is missing
    #[arg(long, value_name = "DIR", default_value = "sillage-data")]
    data: PathBuf,
    /// The node's name in its cluster [default: that of the data folder, or n1]
    #[arg(long)]
    name: Option<String>,
    /// Where to take calls
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7400")]
    listen: String,
    /// Where to listen for the other nodes
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7401")]
    peer_listen: String,
    /// Where to speak PostgreSQL's protocol, or off [default: 127.0.0.1:7432, if that is free]
    #[arg(long, value_name = "HOST:PORT")]
    sql_listen: Option<String>,
    /// Where to speak Kafka's protocol [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    kafka_listen: Option<String>,
    /// Where Kafka's clients reach this node [default: --kafka-listen, or the host of --peer-address]
    #[arg(long, value_name = "HOST:PORT", requires = "kafka_listen")]
    kafka_address: Option<String>,

    /// Where the other nodes reach this one [default: as in --initial-cluster, or --peer-listen]
    #[arg(long, value_name = "HOST:PORT")]
    peer_address: Option<String>,
    /// Found a cluster of these nodes, or join the one that they have
    #[arg(long, value_name = "NAME=PEER,...", value_delimiter = ',', group = "cluster")]
    initial_cluster: Vec<Founder>,
    /// Join the cluster of the node that takes calls here
    #[arg(long, value_name = "ENDPOINT", value_delimiter = ',', group = "cluster")]
    join: Vec<String>,
    /// Wait to be added to a cluster by `sillage member add`
    #[arg(long, group = "cluster")]
    standby: bool,
    /// Join as a read-only replica, which serves reads and never votes
    #[arg(long, requires = "join")]
    replica: bool,
    /// Call an election after this long without a leader, or up to 75% longer
    #[arg(long, value_name = "MS", default_value_t = 400)]
    #[arg(value_parser = clap::value_parser!(u64).range(80..=60_000))]
    election_timeout: u64,
    /// A directory that capture instances can choose by name for their changes; repeat for more
    #[arg(long, value_name = "NAME=DIR", value_delimiter = ',')]
    filegroup: Vec<Filegroup>,
    /// Keep this much disk back, so that reads and cleanup still work when the rest is full
    #[arg(long, value_name = "SIZE", default_value = "128MiB")]
    disk_reserve: bytesize::ByteSize,
    /// Use no more memory than this [default: the cgroup's limit, or else the machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<u64>,
    /// Compare the members' data this often, while this node leads; 0s never does
    #[arg(long, value_name = "TIME", default_value = "6h", value_parser = parse_interval)]
    compare_every: Duration,
    /// What to log, as a level or as `warn,sillage_broker=debug`
    #[arg(long, value_name = "FILTER", default_value = DEFAULT_LOG)]
    log: String,
    /// How to write the log, on stderr
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    security: Security,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security, with --tls-cert, --tls-key and --tls-ca")]
struct Security {
    /// The password that admin gets if it has no secret yet. Prefer the variable
    #[arg(long, value_name = "PASSWORD", group = "first_secret")]
    admin_password: Option<String>,
    /// A file that holds that password
    #[arg(long, value_name = "FILE", group = "first_secret")]
    admin_password_file: Option<PathBuf>,
    /// Take only callers that show a certificate of these CAs. They must still log in
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Another certificate for the other nodes [default: --tls-cert]
    #[arg(long, value_name = "FILE", requires = "peer_tls_key")]
    peer_tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "peer_tls_cert")]
    peer_tls_key: Option<PathBuf>,
    /// The CAs of the other nodes' certificates [default: --tls-ca]
    #[arg(long, value_name = "FILE")]
    peer_tls_ca: Option<PathBuf>,
    /// The DNS name that the certificate of every node has
    #[arg(long, value_name = "NAME", default_value = PEER_NAME)]
    peer_tls_name: String,
    /// Names by which browsers and curl reach the node without TLS, or through a proxy
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    allow_host: Vec<String>,
    /// The most connections to --listen, and to --kafka-listen
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_connections: u32,
    /// Listen beyond loopback even with no TLS or password. With no password, anyone is admin
    #[arg(long)]
    insecure: bool,
}

impl Security {
    /// The initial password of `admin`, from its file or its option.
    fn admin_password(&self) -> Result<Option<String>> {
        let password = match (&self.admin_password_file, &self.admin_password) {
            (Some(path), _) => fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?
                .trim_start_matches('\u{feff}')
                .to_owned(),
            (None, Some(password)) => password.clone(),
            (None, None) => return Ok(None),
        };
        // The password is set only once, so an invisible character would lock everyone out.
        let password = password.trim_end_matches(['\r', '\n']);
        let is_trimmed = password == password.trim();
        ensure!(
            !password.is_empty() && is_trimmed && !password.contains(char::is_control),
            "the password for admin is empty, has a space at either end, or has a second line or a \
             control character; give it as one line of UTF-8"
        );
        Ok(Some(password.into()))
    }

    fn files(&self, tls: &Tls) -> Result<TlsFiles> {
        let identity = tls.identity()?;
        let peer_identity =
            self.peer_tls_cert.clone().zip(self.peer_tls_key.clone()).or(identity.clone());
        ensure!(
            (identity.is_some() || self.tls_client_ca.is_none())
                && (peer_identity.is_some() || self.peer_tls_ca.is_none()),
            "a CA does nothing without TLS; add --tls-cert and --tls-key"
        );
        if peer_identity.is_none() && tls.ca().is_some() {
            tracing::warn!("--tls-ca does nothing for a node with no --tls-cert, so TLS is off");
        }
        Ok(TlsFiles {
            identity,
            ca: tls.ca(),
            client_ca: self.tls_client_ca.clone(),
            peer_identity,
            peer_ca: self.peer_tls_ca.clone().or(tls.ca()),
            peer_name: self.peer_tls_name.clone(),
        })
    }
}

fn parse_interval(text: &str) -> Result<Duration> {
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    Ok(text.parse::<jiff::Span>()?.to_duration(days)?.try_into()?)
}

fn start_log(filter: &str, format: LogFormat) -> Result<()> {
    // The filter would take any other bare word for a module, and silence all other modules.
    let mut bare = filter.split(',').map(str::trim).filter(|part| !part.contains('='));
    ensure!(
        bare.all(|word| word.parse::<LevelFilter>().is_ok()),
        "--log has a word that is no level; use error, warn, info, debug, or MODULE=LEVEL"
    );
    let filter = EnvFilter::try_new(filter).context("--log is no filter; try info or debug")?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let log = log.with_target(false).log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Ok(())
}

pub fn run(args: Args, login: Login, tls: &Tls) -> Result<ExitCode> {
    let format = args.log_format;
    start_log(&args.log, format)?;
    match (serve(args, login, tls), format) {
        (Err(error), LogFormat::Json) => {
            // Bypass the log filter, which could hide the error.
            let (timestamp, message) = (jiff::Timestamp::now().to_string(), format!("{error:#}"));
            output::note(json!({"timestamp": timestamp, "level": "ERROR", "message": message}));
            Ok(ExitCode::FAILURE)
        }
        (result, _) => result.map(|()| ExitCode::SUCCESS),
    }
}

fn parse_memory(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>()?.as_u64();
    let too_little =
        || "a node needs at least 256MiB; give a size with its unit, such as 2GiB".into();
    Some(size).filter(|size| *size >= sillage_broker::LEAST_MEMORY).ok_or_else(too_little)
}

fn serve(args: Args, login: Login, tls: &Tls) -> Result<()> {
    let config = Config {
        data: args.data,
        name: args.name,
        listen: args.listen,
        peer_listen: args.peer_listen,
        sql_listen: args.sql_listen,
        kafka_listen: args.kafka_listen,
        kafka_address: args.kafka_address,
        insecure: args.security.insecure,
        tls: args.security.files(tls)?,
        admin_password: args.security.admin_password()?,
        allowed_hosts: args.security.allow_host,
        max_connections: args.security.max_connections as usize,
        join_password: login.user_and_password(),
        join_token: login.token.filter(|token| !token.is_empty()),
        peer_address: args.peer_address,
        initial_cluster: args.initial_cluster,
        join: args.join,
        standby: args.standby,
        replica: args.replica,
        election_timeout: Duration::from_millis(args.election_timeout),
        filegroups: args.filegroup,
        disk_reserve: args.disk_reserve.as_u64(),
        memory: args.memory.map_or_else(sillage_broker::available_memory, Ok)?,
        compare_every: args.compare_every,
        settings: Default::default(),
    };

    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let signal = runtime.block_on(async { signals::catch() })?;
    let (ask_to_stop, stop) = watch::channel(false);
    std::thread::spawn(move || {
        runtime.block_on(signal);
        ask_to_stop.send_replace(true);
    });
    Ok(sillage_broker::run(&config, &stop)?)
}
