//! What a process uses, as Linux tells it in `/proc`.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result};

/// `USER_HZ`, which the kernel's interface fixes whatever its own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time, over all threads.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = read(pid, "stat")?;
    // The program's name comes before these fields, and may hold spaces.
    let (_, fields) = stat.rsplit_once(')').context("a process has no name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

pub fn resident_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmRSS:")
}

/// The most that has been resident since the process began.
pub fn peak_resident_mib(pid: u32) -> Result<f64> {
    status_mib(pid, "VmHWM:")
}

pub fn open_files(pid: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

/// The blocks allocated under `path`. A file that goes away meanwhile counts as nothing.
pub fn disk_mib(path: &Path) -> Result<f64> {
    let walk = || -> Result<f64> {
        let metadata = fs::symlink_metadata(path)?;
        let mut mib = metadata.blocks() as f64 / 2048.0;
        if metadata.is_dir() {
            for entry in fs::read_dir(path)? {
                mib += disk_mib(&entry?.path())?;
            }
        }
        Ok(mib)
    };
    walk().or_else(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => Ok(0.0),
        _ => Err(error),
    })
}

fn status_mib(pid: u32, field: &str) -> Result<f64> {
    let status = read(pid, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let line = line.with_context(|| format!("the process {pid} has exited"))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
}
