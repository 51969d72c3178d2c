fn main() -> std::process::ExitCode {
    sillage::main()
}
