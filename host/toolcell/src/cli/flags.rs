//! Turns the options of `config/` into flags, and decides which of them each command's help shows.
//!
//! Every command accepts every option, on either side of its name, so that one shell alias or one
//! set of flags serves them all. Its help shows only those that have an effect on it.

use clap::builder::PossibleValuesParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};

use crate::config::{Flags, Group, OPTIONS, OptionInfo};

/// Whether the help of a command shows an option. `path` is the command's words, as in "runs undo".
fn is_shown(path: &str, option: &OptionInfo) -> bool {
    use Group::{Concurrency, Files, Grants, Limits, Logging, Model, NativeBackends, Setup};
    let in_groups = |groups: &[Group]| groups.contains(&option.group);
    let among = |names: &str| names.split(' ').any(|name| name == option.name);
    let for_scripts = option.shapes_runs() || option.group == Logging;
    let for_sessions = among("max_sessions session_timeout");
    let for_model_tools = among("model base_url max_tokens_total");
    let has_state = ["runs ", "database "].iter().any(|command| path.starts_with(command))
        || ["run", "batch", "mcp", "agent", "gateway", "doctor"].contains(&path);
    match path {
        _ if has_state && among("database") => true,
        "audit" | "tokens create" | "tokens list" | "tokens revoke" => {
            in_groups(&[Setup]) || among("database")
        }
        _ if among("tenant") && path.starts_with("sandboxes ") => false,
        _ if among("tenant") => path.contains(' ') && is_shown(path, profile()),
        _ if among("audit_entries") => path == "serve",
        "run" => for_scripts || for_model_tools,
        "batch" => for_scripts || for_model_tools || among("jobs"),
        "mcp" | "mcp install" => for_scripts || in_groups(&[Concurrency]),
        "mcp uninstall" => among("profile dry_run"),
        "mcp login" | "mcp logout" => among("config profile mcp_config"),
        "serve" => true,
        "agent" | "acp" | "bots add" => for_scripts || for_sessions || in_groups(&[Model]),
        "gateway" => for_scripts || in_groups(&[Model]) || among("jobs drain_timeout"),
        "jobs add" => for_scripts || in_groups(&[Model]),
        "exec" => {
            let is_for_tools = among("max_tool_calls");
            (in_groups(&[NativeBackends, Files, Limits, Setup, Logging]) && !is_for_tools)
                || among("backend terminal env secret network dry_run ask deny journal undo")
        }
        "doctor" => {
            in_groups(&[NativeBackends, Setup])
                || among("backend terminal browser chromium browser_sandbox")
        }
        "sandboxes list" | "sandboxes reap" | "sandboxes remove" => {
            among("profile config backend sdk_python")
        }
        "tools" | "check" => {
            in_groups(&[Setup])
                || (in_groups(&[Grants]) && !among("var env secret network"))
                || among("backend terminal lang")
        }
        "bench speed" => among("backend image ssh_host ssh_config python config"),
        "bench tokens" => {
            in_groups(&[Setup])
                || among("model provider base_url api_key_env max_turns context_tokens")
        }
        "runs list" | "runs approvals" | "runs revoke" => among("profile"),
        "runs show" | "runs diff" | "runs files" | "runs deny" => among("profile workspace"),
        "runs apply" | "runs undo" => in_groups(&[Setup]) || among("workspace dry_run"),
        "runs approve" | "runs resume" => {
            in_groups(&[Limits, Setup]) || among("workspace secret ask deny allow")
        }
        "skills curate" => among("profile dry_run"),
        "proposals approve" | "skills test" => among("profile config workspace backend"),
        "skills save" => among("profile config"),
        _ => path.contains(' ') && among("profile"),
    }
}

fn profile() -> &'static OptionInfo {
    OptionInfo::named("profile").expect("it is in the table")
}

/// Returns what an option does for a command that runs no new script, where that differs.
fn help_for(path: &str, option: &OptionInfo) -> &'static str {
    match (path.split(' ').next(), option.name) {
        (Some("audit" | "tokens"), "tenant") if path != "tokens create" => "Only this tenant's",
        (Some("runs"), "workspace") => "Look for RUN only among the runs in this folder",
        (Some("mcp"), "dry_run") if path != "mcp" => "Only show the change",
        (Some("runs" | "skills"), "dry_run") => "Only show what this would do",
        _ => option.help,
    }
}

fn heading(group: Group) -> &'static str {
    match group {
        Group::Sandbox => "Sandbox",
        Group::Browser => "Browser",
        Group::NativeBackends => "Native backends",
        Group::Files => "Files",
        Group::Limits => "Limits",
        Group::Grants => "Grants",
        Group::SideEffects => "Side effects",
        Group::Journal | Group::Database => "Journal",
        Group::Concurrency => "Concurrency",
        Group::Http => "HTTP",
        Group::Model => "Model",
        Group::Setup | Group::Logging => "Setup",
    }
}

/// The prefix keeps an option apart from a command's own argument of the same name.
fn id_of(option: &OptionInfo) -> String {
    format!("option {}", option.name)
}

/// Makes an option's flag. Clap only collects its words, and `config/` parses them.
fn flag(option: &OptionInfo) -> Arg {
    let flag = Arg::new(id_of(option))
        .long(option.flag())
        .value_name(option.value_name)
        .help(option.help)
        .help_heading(heading(option.group))
        .action(if option.is_list { ArgAction::Append } else { ArgAction::Set })
        .value_parser(clap::builder::ValueParser::os_string());
    let choices = (option.choices)();
    match option.value_name {
        // A switch takes a value only after `=`, with which `--write=false` can override a config.
        _ if option.is_switch => {
            flag.num_args(0..=1).require_equals(true).default_missing_value("true")
        }
        _ if !choices.is_empty() => flag.value_parser(PossibleValuesParser::new(choices)),
        "DIR" if option.is_path => flag.value_hint(ValueHint::DirPath),
        _ if option.is_path => flag.value_hint(ValueHint::FilePath),
        _ => flag,
    }
}

/// Adds the options to a command, and to each subcommand whose name `is_wanted` accepts.
pub fn add_options(command: Command, is_wanted: &dyn Fn(&str) -> bool) -> Command {
    add_options_at("", command, is_wanted)
}

fn add_options_at(path: &str, command: Command, is_wanted: &dyn Fn(&str) -> bool) -> Command {
    let flags = OPTIONS
        .iter()
        .map(|option| flag(option).help(help_for(path, option)).hide(!is_shown(path, option)));
    command.args(flags).mut_subcommands(|subcommand| {
        let name = subcommand.get_name();
        if !is_wanted(name) && !subcommand.get_all_aliases().any(is_wanted) {
            return subcommand;
        }
        let path = format!("{path} {name}");
        add_options_at(path.trim_start(), subcommand, is_wanted)
    })
}

/// Gathers the options from before and after each word of the command. A list has the values from
/// all those places, and any other option the last.
pub fn given(matches: &ArgMatches) -> Flags {
    let mut flags = Flags::new();
    let levels = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
    for level in levels {
        for id in level.ids() {
            let Some(option) = id.as_str().strip_prefix("option ").and_then(OptionInfo::named)
            else {
                continue;
            };
            let words = flags.entry(option.flag()).or_default();
            if !option.is_list {
                words.clear();
            }
            let typed = level.get_raw(id.as_str()).into_iter().flatten();
            words.extend(typed.flat_map(|word| option.split(word)));
        }
    }
    flags
}

/// Returns the page that `toolcell options` prints.
pub fn every_option() -> String {
    let page = Command::new("toolcell").disable_help_flag(true).max_term_width(100);
    let introduction = "Each option is also a variable and a config key: --cpu-time is \
        TOOLCELL_CPU_TIME and cpu_time. Flags win over variables, and those over the config file.";
    let mut page = page.about(introduction).help_template("{about}\n\n{all-args}");
    page = page.args(OPTIONS.iter().map(flag));
    page.render_help().to_string()
}
