//! Runs the `sillage` command. Every command is given its endpoints, so none calls the default
//! address.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
    process::{ExitStatus, Stdio},
};

use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::within;

/// A command that has not run yet.
#[must_use]
pub struct Cli {
    command: Command,
    input: Vec<u8>,
}

/// The result of a command that has ended.
#[derive(Debug)]
pub struct Output {
    /// The command line.
    pub command: String,
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output, which has its results.
    pub stdout: String,
    /// Its standard error, which has its progress and errors.
    pub stderr: String,
}

impl Cli {
    pub(crate) fn new(binary: &Path, endpoints: &str) -> Cli {
        let mut command = Command::new(binary);
        command.env("SILLAGE_ENDPOINTS", endpoints).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Cli { command, input: Vec::new() }
    }

    /// Adds an argument, such as a path.
    pub fn arg(self, arg: impl Into<OsString>) -> Cli {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Cli {
        self.command.args(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Cli {
        self.command.env(name, value.into());
        self
    }

    /// Sets several environment variables.
    pub fn envs(mut self, all: &[(&str, impl AsRef<OsStr>)]) -> Cli {
        self.command.envs(all.iter().map(|(name, value)| (name, value)));
        self
    }

    /// Sets what [`Cli::run`] writes to the command's standard input.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Cli {
        Cli { input: input.into(), ..self }
    }

    /// Starts the command with all three streams piped. Dropping the child kills it.
    pub fn spawn(mut self) -> Child {
        self.command.spawn().expect("a command that starts")
    }

    /// Runs the command to its end.
    pub async fn run(mut self) -> Output {
        let args = self.command.as_std().get_args().map(|arg| arg.to_string_lossy());
        let command = format!("sillage {}", Vec::from_iter(args).join(" "));
        let input = std::mem::take(&mut self.input);
        let mut child = self.spawn();
        let mut stdin = child.stdin.take().unwrap();
        // A command that fails need not read all its input.
        let feed = async move { stdin.write_all(&input).await.ok() };
        let (_, output) = tokio::join!(feed, within(&command, child.wait_with_output()));
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).expect("output in UTF-8");
        let (stdout, stderr) = (text(output.stdout), text(output.stderr));
        Output { command, status: output.status, stdout, stderr }
    }
}

impl Output {
    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert!(self.status.success(), "`{}` failed:\n{}", self.command, self.stderr);
        &self.stdout
    }

    /// The stderr of a command that must have failed, and not by a signal or a panic.
    #[track_caller]
    pub fn failure(&self) -> &str {
        assert!(!matches!(self.status.code(), None | Some(0 | 101)), "not a refusal: {self:#?}");
        &self.stderr
    }

    /// The JSON values on the stdout of a command that must have succeeded.
    #[track_caller]
    pub fn json(&self) -> Vec<serde_json::Value> {
        let values = serde_json::Deserializer::from_str(self.success()).into_iter();
        values.collect::<Result<_, _>>().expect("output in JSON")
    }
}
