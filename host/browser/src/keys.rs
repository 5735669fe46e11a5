//! Turns a key's name, such as `Enter` or `Control+a`, into the event that pressing it makes.

use serde_json::{Value, json};

/// The keys that have a name, each with the code that Windows gives it, which Chromium goes by.
const NAMED_KEYS: [(&str, u8); 14] = [
    ("Backspace", 8),
    ("Tab", 9),
    ("Enter", 13),
    ("Escape", 27),
    ("Space", 32),
    ("PageUp", 33),
    ("PageDown", 34),
    ("End", 35),
    ("Home", 36),
    ("ArrowLeft", 37),
    ("ArrowUp", 38),
    ("ArrowRight", 39),
    ("ArrowDown", 40),
    ("Delete", 46),
];
const SHIFT: u8 = 8;
const MODIFIERS: [(&str, u8); 5] =
    [("Alt", 1), ("Control", 2), ("Ctrl", 2), ("Meta", 4), ("Shift", SHIFT)];

fn find(table: &[(&'static str, u8)], name: &str) -> Option<(&'static str, u8)> {
    table.iter().copied().find(|(known, _)| known.eq_ignore_ascii_case(name))
}

/// Returns the parameters of `Input.dispatchKeyEvent`, apart from the type.
pub fn key_event(combination: &str) -> Result<Value, String> {
    let (mut name, mut modifiers) = (combination, 0);
    while let Some((first, rest)) = name.split_once('+')
        && let Some((_, bit)) = find(&MODIFIERS, first)
    {
        (name, modifiers) = (rest, modifiers | bit);
    }
    let mut characters = name.chars();
    let (key, code, number, text) = match (find(&NAMED_KEYS, name), characters.next()) {
        (Some(("Space", number)), _) => (" ".into(), "Space".into(), number, " ".into()),
        (Some(("Enter", number)), _) => ("Enter".into(), "Enter".into(), number, "\r".into()),
        (Some((name, number)), _) => (name.to_owned(), name.to_owned(), number, String::new()),
        (None, Some(character)) if characters.next().is_none() => {
            let upper = character.to_ascii_uppercase();
            let (code, number) = match upper {
                'A'..='Z' => (format!("Key{upper}"), upper as u8),
                '0'..='9' => (format!("Digit{upper}"), upper as u8),
                _ => (String::new(), 0),
            };
            let key = String::from(if modifiers == SHIFT { upper } else { character });
            (key.clone(), code, number, key)
        }
        _ => {
            let names = NAMED_KEYS.map(|(name, _)| name).join(", ");
            return Err(format!(
                "a key is one character or one of {names}, after any of Control+, Shift+, Alt+ \
                 and Meta+"
            ));
        }
    };
    // A shortcut types nothing.
    let text = if modifiers & !SHIFT == 0 { text } else { String::new() };
    Ok(json!({
        "key": key,
        "code": code,
        "windowsVirtualKeyCode": number,
        "modifiers": modifiers,
        "text": text,
    }))
}
