//! Runs a test again in network, mount and process namespaces of its own. The links, rules, mounts
//! and processes that it makes there are not seen outside, and end with it however it ends.

use std::{
    fs,
    process::{Command, Stdio},
};

/// Holds the namespaces of the process that started the sandbox.
const OUTSIDE: &str = "SILLAGE_FAULT_OUTSIDE";

/// Proves that this process is in a sandbox.
pub struct Sandbox(());

fn namespaces() -> [String; 2] {
    let name = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).expect("Linux namespaces");
    ["net", "mnt"].map(|kind| name(kind).display().to_string())
}

impl Sandbox {
    /// Gives the sandbox in the run inside it. Outside, it gives `None` once that run has passed.
    pub fn enter() -> Option<Sandbox> {
        if let Ok(outside) = std::env::var(OUTSIDE) {
            let is_own = |namespace: &String| !outside.contains(namespace);
            assert!(
                outside.starts_with("net:") && namespaces().iter().all(is_own),
                "unset {OUTSIDE}"
            );
            let sandbox = Sandbox(());
            sandbox.run("ip link set lo up");
            return Some(sandbox);
        }
        let (thread, temp) = (std::thread::current(), tempfile::tempdir().unwrap());
        let output = Command::new("setpriv")
            .args([
                "--pdeathsig",
                "KILL",
                "unshare",
                "--net",
                "--mount",
                "--propagation",
                "private",
            ])
            .args(["--pid", "--fork", "--kill-child", "--mount-proc"])
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", thread.name().unwrap(), "--ignored", "--nocapture"])
            .env(OUTSIDE, namespaces().join(" "))
            .env("TMPDIR", temp.path())
            .stdin(Stdio::null())
            .output()
            .expect("setpriv and unshare, from util-linux");
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        println!("{stdout}{stderr}");
        assert!(output.status.success(), "it failed in its sandbox, or is not run as root");
        assert!(stdout.contains("ok. 1 passed"), "no test ran in the sandbox");
        None
    }

    /// Runs a command whose words hold no spaces.
    pub fn run(&self, command: &str) {
        self.run_words(&Vec::from_iter(command.split(' ')));
    }

    pub fn run_words(&self, words: &[&str]) {
        let status = Command::new(words[0]).args(&words[1..]).status();
        assert!(status.as_ref().is_ok_and(|status| status.success()), "{words:?}: {status:?}");
    }
}
