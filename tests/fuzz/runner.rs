//! Runs a case for seed after seed, and watches its time and memory.

use std::{
    panic::catch_unwind,
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::sample::{REAL_SAMPLE, SAMPLE};

/// The sample is a few KiB, and the stores set aside some MiB.
const MOST_BYTES: u64 = 16 << 20;
const HANG: Duration = Duration::from_secs(120);

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(0, |text| text.parse().expect(name))
}

/// As [`run`]. Some inputs must be accepted and some not, or the mutations miss their code.
pub fn fuzz(seeds: u64, case: fn(&mut Rng) -> bool) {
    let (accepted, refused) = run(seeds, case);
    assert!(accepted > 0 && refused > 0);
}

/// Runs `seeds` seeds, and more while `SILLAGE_FUZZ_SECONDS` last. A case says whether its input was
/// accepted. Gives how many were, and how many were not.
pub fn run(seeds: u64, case: fn(&mut Rng) -> bool) -> (u64, u64) {
    // Made here, so that they count against no case.
    let _ = (&*SAMPLE, &*REAL_SAMPLE);
    let first = setting("SILLAGE_FUZZ_SEED");
    let end = Instant::now() + Duration::from_secs(setting("SILLAGE_FUZZ_SECONDS"));
    let (sender, verdicts) = mpsc::channel();
    std::thread::spawn(move || {
        for seed in (first..).take_while(|seed| seed - first < seeds || Instant::now() < end) {
            let mut verdict = None;
            let memory = allocation_counter::measure(|| {
                verdict = catch_unwind(|| case(&mut Rng::with_seed(seed))).ok();
            });
            if memory.bytes_max > MOST_BYTES {
                println!("{} bytes were allocated", memory.bytes_max);
                verdict = None;
            }
            sender.send(verdict).unwrap();
        }
    });
    let (mut accepted, mut refused, mut failed) = (0, 0, Vec::new());
    for seed in first.. {
        match verdicts.recv_timeout(HANG) {
            Ok(Some(true)) => accepted += 1,
            Ok(Some(false)) => refused += 1,
            Ok(None) => failed.push(seed),
            Err(RecvTimeoutError::Timeout) => panic!("it hangs with SILLAGE_FUZZ_SEED={seed}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    println!("{accepted} inputs accepted, {refused} refused");
    assert!(failed.is_empty(), "it fails with SILLAGE_FUZZ_SEED set to any of {failed:?}");
    (accepted, refused)
}
