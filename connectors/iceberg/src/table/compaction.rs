//! Chooses the data files to write again: those with many deleted rows, and runs of small ones.
//!
//! A small file is merged only with neighbours that are together twice its size. So a row is written again
//! only a few times on its way into a file of full size.

use std::ops::Range;

/// A data file ends at this size.
pub const FULL_BYTES: u64 = 128 << 20;
pub const SMALL_BYTES: u64 = FULL_BYTES / 4;
/// A file is written again once one of so many of its rows is deleted.
const WORN: u64 = 20;
/// How many small files are worth a merge.
const MERGED: usize = 8;
/// Writing this much costs no more than the commit does.
const FREE_BYTES: u64 = 1 << 20;
/// A compaction takes no more files once it has this many rows.
const ROWS_AT_ONCE: u64 = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub bytes: u64,
    pub rows: u64,
    pub deleted: u64,
}

impl Size {
    fn live_bytes(&self) -> u64 {
        (u128::from(self.bytes) * u128::from(self.rows - self.deleted)
            / u128::from(self.rows.max(1))) as u64
    }
}

/// The runs of neighbours that each become one file in the next compaction.
pub fn plan(files: &[Size]) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    while start < files.len() {
        let (mut end, mut total, mut largest) = (start, 0, 0);
        while let Some(bytes) = files
            .get(end)
            .map(Size::live_bytes)
            .filter(|own| *own < SMALL_BYTES && total + own <= FULL_BYTES)
        {
            (end, total, largest) = (end + 1, total + bytes, largest.max(bytes));
        }
        if (end - start >= MERGED || total > FULL_BYTES - SMALL_BYTES)
            && 3 * largest <= total + FREE_BYTES
        {
            runs.push(start..end);
            start = end;
            continue;
        } else if files[start].deleted * WORN >= files[start].rows {
            runs.push(start..start + 1);
        }
        start += 1;
    }
    // Files wear at one pace under scattered updates, and must not all be written in one pause.
    let sum = |run: &Range<usize>, part: fn(&Size) -> u64| {
        files[run.clone()].iter().map(part).sum::<u64>()
    };
    runs.sort_by_key(|run| {
        (run.len() == 1, sum(run, |own| own.rows) * 16 / (sum(run, |own| own.deleted) + 1))
    });
    let mut left = ROWS_AT_ONCE;
    runs.retain(|run| {
        let rest = left.saturating_sub(sum(run, |own| own.rows));
        std::mem::replace(&mut left, rest) > 0
    });
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_and_deletes_stay_few_and_a_row_is_written_a_bounded_number_of_times() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (most_rows, deletes) = (1 << random.u32(4..20), seed % 2 == 0);
            let (mut files, mut added, mut written) = (Vec::<Size>::new(), 0, 0);
            let mut written_free = 0;
            for _ in 0..1500 {
                let (rows, all) =
                    (random.u64(1..most_rows), files.iter().map(|own| own.rows).sum::<u64>());
                for file in files.iter_mut().filter(|_| deletes) {
                    let share = (rows / 2 * file.rows / all).min(file.rows - file.deleted - 1);
                    file.deleted += share;
                }
                files.push(Size { bytes: rows * 30, rows, deleted: 0 });
                added += rows;
                while let mut runs = plan(&files)
                    && !runs.is_empty()
                {
                    runs.sort_by_key(|run| run.start);
                    assert!(runs.windows(2).all(|pair| pair[0].end <= pair[1].start));
                    for run in runs.into_iter().rev() {
                        let rows =
                            files[run.clone()].iter().map(|own| own.rows - own.deleted).sum();
                        let largest =
                            files[run.clone()].iter().map(Size::live_bytes).max().unwrap();
                        // Only the allowance lets such a lopsided merge through.
                        if run.len() > 1 && 3 * largest > rows * 30 {
                            assert!(3 * largest <= rows * 30 + FREE_BYTES, "{seed}");
                            written_free += rows;
                        }
                        files.splice(run, [Size { bytes: rows * 30, rows, deleted: 0 }]);
                        written += rows;
                    }
                }
                let total = |part: fn(&Size) -> u64| files.iter().map(part).sum::<u64>();
                assert!(
                    files.len() as u64 <= 40 + 4 * total(|own| own.bytes) / SMALL_BYTES,
                    "{seed}: {files:?}"
                );
                assert!(total(|own| own.deleted) * WORN <= total(|own| own.rows), "{seed}");
                assert!(files.iter().all(|own| own.bytes <= FULL_BYTES + 30 * MERGED as u64));
            }
            assert!(
                written - written_free <= added * if deletes { 22 } else { 7 },
                "{seed}: {written} less {written_free} for {added}"
            );
            let free = 1500 / MERGED as u64 * FREE_BYTES / 30;
            assert!(
                written <= free + added * if deletes { 22 } else { 7 },
                "{seed}: {written} for {added}"
            );
        }
    }
}
