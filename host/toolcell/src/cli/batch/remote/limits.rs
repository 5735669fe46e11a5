//! Decides what becomes of the command's options on a server, which has settings of its own.

use serde_json::{Value, json};
use toolcell_runtime::word;

use crate::config::{Group, OptionInfo};
use crate::{Config, Error};

/// These options are passed on, or are the client's own business.
const HONOURED: [&str; 7] =
    ["lang", "tools", "write", "network", "dry_run", "artifacts", "approval_timeout"];

/// Returns the limits to send with the batch. An option that the server would not honour is refused.
pub fn limits_of(config: &Config) -> Result<Value, Error> {
    let given = config.invocation.iter().flat_map(|invocation| invocation.flags.keys());
    let is_honoured = |option: &OptionInfo| {
        // The token decides whose batch it is.
        (matches!(option.group, Group::Limits | Group::Setup | Group::Logging)
            && option.name != "tenant")
            || HONOURED.contains(&option.name)
    };
    let mut given =
        given.chain(config.typed_flags.keys()).filter_map(|flag| OptionInfo::named(flag));
    if let Some(option) = given.find(|option| !is_honoured(option)) {
        let why = match option.name {
            "tenant" => "the token chooses the tenant",
            _ => "the server's own settings decide that",
        };
        return Err(Error::invalid(format!(
            "--{} (or {}) cannot be used with --server, since {why}",
            option.flag(),
            option.variable()
        )));
    }

    // The rest of a config file says what this machine offers, but its rules are meant for any script.
    let options = &config.options;
    let rules = [
        ("ask", !options.ask.is_empty()),
        ("deny", !options.deny.is_empty()),
        ("hide", !options.hide.is_empty()),
        ("protect", !options.protect.is_empty()),
        ("check", options.check == Some(true)),
        ("journal", options.journal == Some(false)),
        ("[[rule]]", config.has_table("rule")),
    ];
    if let Some((name, _)) = rules.iter().find(|(_, is_set)| *is_set) {
        return Err(Error::invalid(format!(
            "your config sets {name}, which a server cannot be told; see that the server has the \
             same, and pass --config /dev/null"
        )));
    }

    let seconds = |time: Option<std::time::Duration>| time.map(|time| time.as_secs_f64());
    let bytes = |size: Option<bytesize::ByteSize>| size.map(|size| size.0);
    let tools = options.tools.as_ref().map(|names| {
        Vec::from_iter(names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()))
    });
    let mut limits = json!({
        "lang": options.lang.map(word),
        "timeout": seconds(options.timeout),
        "cpu_time": seconds(options.cpu_time),
        "memory": bytes(options.memory),
        "disk": bytes(options.disk),
        "max_processes": options.max_processes,
        "max_tool_calls": options.max_tool_calls,
        "max_writes": options.max_writes,
        "max_output": bytes(options.max_output),
        "tools": tools,
        "write": options.write,
        "network": options.network,
        "dry_run": options.dry_run.filter(|is_dry_run| *is_dry_run),
    });
    if let Value::Object(fields) = &mut limits {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(limits)
}
