//! `seeds FIRST COUNT` runs many seeds. `seeds SEED` replays one, and tells its story.

use std::{collections::BTreeMap, process::ExitCode};

use sillage_simulation::{Path, run};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|arg| arg.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[seed]) => (seed, 1),
        Ok(&[first, count]) => (first, count),
        _ => {
            eprintln!("usage: seeds SEED | seeds FIRST COUNT");
            return ExitCode::from(2);
        }
    };
    let mut reached: BTreeMap<_, _> = Path::ALL.iter().map(|&path| (path, 0)).collect();
    let mut failed = 0;
    for seed in (first..).take(count as usize) {
        let report = run(seed);
        if count == 1 {
            println!("{}\ndigest {:016x}", report.story.join("\n"), report.digest);
        } else if (seed - first + 1).is_multiple_of(1000) {
            eprintln!("{} seeds run", seed - first + 1);
        }
        if let Some(violation) = report.violation {
            println!("seed {seed} breaks {violation}");
            failed += 1;
        }
        report.reached.into_iter().for_each(|(path, n)| *reached.entry(path).or_default() += n);
    }
    println!("reached {reached:?}\n{failed} of {count} seeds failed");
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
