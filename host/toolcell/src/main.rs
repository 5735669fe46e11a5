//! The `toolcell` command, whose code is in the library so that the Python package can run it too.

fn main() {
    std::process::exit(toolcell::cli::main(std::env::args_os()).into());
}
