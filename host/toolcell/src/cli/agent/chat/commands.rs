//! Tells a chat's commands from its messages.

use std::path::Path;

use crate::Answer;
use crate::cli::console::Line;

pub const HELP: &str = "\
/stop                   Stop the answer, as Ctrl-C or a new message does
/new                    Start another conversation
/compress               Shorten the history that the model is sent
/approve [run|always]   Approve the call that waits: once, for its run, or always
/deny                   Deny the call that waits
/plan                   Show the model's plan
/image FILE             Send a picture with the next message
/help                   Show this list
/exit                   Leave, as Ctrl-D does
Alt-Enter starts another line. Up and Ctrl-R bring back earlier messages.";

/// What a line asks for.
#[derive(Debug, PartialEq)]
pub enum Command {
    Nothing,
    Message(String),
    Stop,
    New,
    Compress,
    Answer(Answer),
    Plan,
    Image(String),
    Help,
    Exit,
    /// The line looks like a command, but is none. This holds what the user is told.
    Mistake(String),
}

impl Command {
    pub fn of(line: &Line) -> Self {
        let whole = line.text.trim_start_matches('\u{feff}');
        let text = whole.trim();
        let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphabetic() || "-?".contains(c));
        if text.is_empty() {
            return Self::Nothing;
        }
        if line.is_pasted || text.contains('\n') || !name.strip_prefix('/').is_some_and(is_name) {
            // The indent of pasted code matters.
            return Self::Message(if text.contains('\n') { whole.trim_end() } else { text }.into());
        }
        match (&*name.to_ascii_lowercase(), rest.trim()) {
            ("/stop", "") => Self::Stop,
            ("/new", "") => Self::New,
            ("/compress", "") => Self::Compress,
            ("/approve", "" | "once") => Self::Answer(Answer::Once),
            ("/approve", "run") => Self::Answer(Answer::Run),
            ("/approve", "always") => Self::Answer(Answer::Always),
            ("/deny", "") => Self::Answer(Answer::Deny),
            ("/plan", "") => Self::Plan,
            ("/image", file) if !file.is_empty() => Self::Image(file.into()),
            ("/help" | "/?" | "/", "") => Self::Help,
            ("/exit" | "/quit", "") => Self::Exit,
            _ if whole.starts_with(' ') || Path::new(name).exists() => Self::Message(text.into()),
            (name, _) => {
                let usage = HELP.lines().find(|line| line.split(' ').next() == Some(name));
                let problem = match usage.and_then(|line| line.split("  ").next()) {
                    Some(usage) => format!("the command is `{usage}`"),
                    None => format!("there is no command {name}, and /help lists those there are"),
                };
                Self::Mistake(format!("{problem}; to send such a line, start it with a space"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn typed(text: &str) -> Command {
        Command::of(&Line::new(text.into(), Instant::now()))
    }

    #[test]
    fn paths_and_several_lines_are_messages() {
        for text in
            ["/etc/hosts is odd", "/tmp is full", "/exit\nnow", "// why?", "/a.txt", " /nwe"]
        {
            assert_eq!(typed(text), Command::Message(text.trim().into()));
        }
    }

    #[test]
    fn a_command_that_is_wrong_is_neither_obeyed_nor_sent() {
        for text in ["/nwe", "/approve all", "/image", "/stop it", "/model gpt"] {
            assert!(matches!(typed(text), Command::Mistake(_)), "{text}");
        }
        assert_eq!(typed("\u{feff}/Approve  run \r"), Command::Answer(Answer::Run));
    }
}
