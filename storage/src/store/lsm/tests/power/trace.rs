//! Uses strace to record the system calls that a test makes on a folder.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// Tells a test that it is being traced, and in which folder.
pub const FOLDER: &str = "SILLAGE_TRACED_FOLDER";
/// The traced folder, within that one.
pub const ROOT: &str = "root";
/// A file beside it. The test adds the number of each batch that it is told is durable.
pub const PROMISES: &str = "promises";

const CALLS: &str = "trace=?open,openat,?mkdir,mkdirat,write,pwrite64,fsync,fdatasync,?rename,\
                     ?renameat,renameat2,?unlink,unlinkat,?rmdir";

/// A call that succeeded. Paths start at the traced folder.
#[derive(Clone)]
pub enum Call {
    Open {
        fd: u64,
        path: PathBuf,
        truncates: bool,
    },
    MakeFolder(PathBuf),
    /// With no offset, it appends.
    Write {
        fd: u64,
        offset: Option<usize>,
        data: Vec<u8>,
    },
    /// A sync covers only the first `began` calls, as another thread may have made the rest since.
    Sync {
        fd: u64,
        path: PathBuf,
        began: usize,
    },
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
    Promise(u64),
}

/// Runs the calling test again under strace, and gives its calls in the order in which they ended.
pub fn record(folder: &Path, env: (&str, String)) -> Vec<Call> {
    let log = folder.join("trace");
    fs::create_dir(folder.join(ROOT)).unwrap();
    let output = Command::new("strace")
        .args(["-f", "-qq", "-y", "-xx", "-s", "16777216", "-e", "signal=none", "-e", CALLS, "-o"])
        .args([&log, &std::env::current_exe().unwrap()])
        .args(["--exact", std::thread::current().name().unwrap(), "--ignored"])
        .envs([(FOLDER, folder.to_str().unwrap()), (env.0, &env.1)])
        .output()
        .expect("strace");
    assert!(output.status.success(), "{output:?}");

    let (log, mut calls, mut unfinished) =
        (fs::read_to_string(log).unwrap(), vec![], HashMap::new());
    for line in log.lines() {
        let (thread, text) = line.split_once(' ').unwrap();
        if let Some(start) = text.strip_suffix(" <unfinished ...>") {
            unfinished.insert(thread, (start, calls.len()));
        } else if let Some((_, end)) = text.split_once(" resumed>") {
            let (start, began) = unfinished.remove(thread).unwrap();
            calls.extend(parse(&[start, end].concat(), began, folder));
        } else {
            calls.extend(parse(text, calls.len(), folder));
        }
    }
    calls
}

/// The bytes of `"\x61\x62"`, or of the path in `3<\x61\x62>`.
fn bytes(word: &str) -> Vec<u8> {
    word.split("\\x").skip(1).map(|hex| u8::from_str_radix(&hex[..2], 16).unwrap()).collect()
}

fn path(word: &str) -> PathBuf {
    String::from_utf8(bytes(word)).unwrap().into()
}

fn integer(word: &str) -> Option<u64> {
    word.split('<').next()?.parse().ok()
}

fn parse(text: &str, began: usize, folder: &Path) -> Option<Call> {
    let (call, result) = text.rsplit_once(" = ")?;
    let (name, arguments) = call.trim().strip_suffix(')')?.split_once('(')?;
    let (words, result) = (Vec::from_iter(arguments.split(", ")), integer(result)?);
    let inside = |path: PathBuf| Some(path.strip_prefix(folder.join(ROOT)).ok()?.to_owned());
    let plain = |n: usize| inside(path(words[n]));
    let at = |n: usize| inside(path(words[n]).join(path(words[n + 1])));
    let open =
        |path, flags: &str| Call::Open { fd: result, path, truncates: flags.contains("O_TRUNC") };
    Some(match name {
        "open" => open(plain(0)?, words[1]),
        "openat" => open(at(0)?, words[2]),
        "mkdir" => Call::MakeFolder(plain(0)?),
        "mkdirat" => Call::MakeFolder(at(0)?),
        "write" if path(words[0]) == folder.join(PROMISES) => {
            Call::Promise(u64::from_be_bytes(bytes(words[1]).try_into().unwrap()))
        }
        "write" | "pwrite64" => Call::Write {
            fd: plain(0).and(integer(words[0]))?,
            offset: words.get(3).map(|offset| offset.parse().unwrap()),
            data: bytes(words[1])[..result as usize].into(),
        },
        "fsync" | "fdatasync" => Call::Sync { fd: integer(words[0])?, path: plain(0)?, began },
        "rename" => Call::Rename(plain(0)?, plain(1)?),
        "renameat" | "renameat2" => Call::Rename(at(0)?, at(2)?),
        "unlink" | "rmdir" => Call::Remove(plain(0)?),
        "unlinkat" => Call::Remove(at(0)?),
        other => panic!("{other} was not asked for"),
    })
}
