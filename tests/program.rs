//! The `sillage` program, linked again for the tests: Cargo builds only a package's own binaries
//! before its tests, so this is what keeps them from running a stale one.

fn main() -> std::process::ExitCode {
    program::main()
}
