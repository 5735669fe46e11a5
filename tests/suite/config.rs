use crate::support::{Desk, assert_has, finish};

const SHOW: [&str; 2] = ["tools", "--description"];

#[test]
fn flags_win_over_variables_and_those_over_the_file() {
    let desk = Desk::new();
    desk.write("home/config.toml", "\u{feff}timeout = \"11s\"\r\nmax_tool_calls = 7\r\n");
    assert_has(&desk.run(&SHOW).stdout, "11s, 7 tool calls");
    let mut command = desk.toolcell(&SHOW);
    assert_has(&finish(command.env("TOOLCELL_TIMEOUT", "22")).stdout, "22s, 7 tool calls");
    assert_has(&finish(command.arg("--timeout=33s")).stdout, "33s, 7 tool calls");
}

#[test]
fn the_current_directory_is_never_searched_for_config() {
    let desk = Desk::new();
    desk.write("config.toml", "tools = []");
    assert_has(&desk.run(&SHOW).stdout, "read_file");
    assert_has(&desk.run(&["tools", "--description", "--config=config.toml"]).stdout, "No tools");
}

#[test]
fn a_flag_keeps_the_restrictions_of_the_file() {
    let desk = Desk::new();
    desk.write("home/config.toml", "hide = ['a']\nworkspace = '../files'");
    desk.write("files/a", "");
    assert_has(&desk.run(&["run", "--hide=b", "-c", "open('a')"]).stderr, "PermissionError");
}

#[test]
fn a_bad_config_is_refused_with_its_cause() {
    for (config, cause) in [
        ("timout = 5", "no setting \"timout\""),
        ("memory = 'lots'", "expected a size"),
        ("version = 2", "version 2"),
        ("\nenv = plum-7731", "line 2"),
    ] {
        let desk = Desk::new();
        desk.write("home/config.toml", config);
        let ran = desk.run(&SHOW);
        assert_eq!(ran.code, 2);
        assert_has(&ran.stderr, cause);
        assert!(!ran.stderr.contains("7731"));
    }
}
