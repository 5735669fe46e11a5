fn main() {
    std::process::exit(toolcell::cli::main(std::env::args_os()).into());
}
