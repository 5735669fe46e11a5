//! Masks the credentials that nobody has named, by the shape that their issuers give them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// A key that lacks its last line is masked as far as its lines look like base64. In JSON or a URL, a
/// key can follow an escape such as `\n` or `%3D`, where no word begins.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x)
        -----BEGIN [\ A-Z]* PRIVATE\ KEY [\ A-Z]* -----
        (?: (?: [\t\n\ >\x22',.:=+/\\()0-9A-Za-z] | -[0-9A-Za-z] )*? -----END [\ A-Z]* -----
          | (?: (?: [\t\n\ ] | \\[rn] )+ [0-9A-Za-z+/=]{16,} )+ )
        | (?<before> (?-u:\b) | \\[nrt] | %[0-9A-Fa-f]{2} ) (?:
            (?: AKIA | ASIA ) [0-9A-Z]{16} (?-u:\b)
          | (?: sk- | [sr]k_live_ | [sr]k_test_ | gh[opsur]_ | github_pat_ | glpat- | xox[abeprs]-
              | xai- | gsk_ | hf_ | npm_ | pypi-AgE | AIza ) [-_0-9A-Za-z]{20,} )",
    )
    .expect("the pattern is valid")
});
/// This is a pattern of its own, since keys inside what starts like a token would otherwise make the
/// search take quadratic time.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(?<before>\b|\\[nrt]|%[0-9A-Fa-f]{2})eyJ[-\w]+\.eyJ[-\w]+\.[-\w]*")
        .expect("the pattern is valid")
});
/// The random part of a key has at least this many characters in a row.
const MIN_RANDOM_CHARS: usize = 10;

/// Returns the kind of credential that a match is, unless it is only a name like `hf_hub_download`.
fn kind_of(found: &str) -> Option<&'static str> {
    let is_random = |part: &str| {
        let has = |test: fn(&u8) -> bool| part.as_bytes().iter().any(test);
        part.len() >= MIN_RANDOM_CHARS
            && (has(u8::is_ascii_digit)
                || (has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase)))
    };
    match &found[..4] {
        "----" => Some("private_key"),
        "AKIA" | "ASIA" => Some("api_key"),
        _ if found.starts_with("eyJ") => Some("jwt"),
        _ => found.split(['-', '_']).any(is_random).then_some("api_key"),
    }
}

/// Returns the masked text, and adds the kind of each credential in it to `kinds`.
pub fn mask(text: &str, kinds: &mut BTreeSet<String>) -> String {
    // Most messages have no word that is long enough, and need not wait for the pattern's compiling.
    if !text.split_ascii_whitespace().any(|word| word.len() >= 16) {
        return text.into();
    }
    let mut replace = |found: &Captures<'_>| {
        let before = found.name("before").map_or("", |escape| escape.as_str());
        let Some(kind) = kind_of(&found[0][before.len()..]) else { return found[0].to_owned() };
        kinds.insert(kind.into());
        format!("{before}[secret:{kind}]")
    };
    SHAPES.replace_all(&TOKEN.replace_all(text, &mut replace), &mut replace).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "q7Zt0mK2vX9bLr4TnW8cY1dHs6Jf3GpA5eUo";

    fn masked(text: &str) -> String {
        mask(text, &mut BTreeSet::new())
    }

    #[test]
    fn keys_and_tokens_are_masked_in_any_surroundings() {
        for prefix in ["sk-", "sk-ant-api03-", "ghp_", "github_pat_", "xoxb-", "hf_", "AIza"] {
            assert_eq!(masked(&format!("密钥{prefix}{RANDOM}。")), "密钥[secret:api_key]。");
        }
        assert_eq!(masked(&format!("id=AKIA{}", "Q7".repeat(8))), "id=[secret:api_key]");
        assert_eq!(
            masked(&format!("Bearer eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}!")),
            "Bearer [secret:jwt]!"
        );
    }

    #[test]
    fn a_key_is_masked_after_an_escape() {
        for before in [r"keys:\n", r"\t", "token%3D"] {
            assert_eq!(
                masked(&format!("{before}ghp_{RANDOM}")),
                format!("{before}[secret:api_key]")
            );
            let token = format!("{before}eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}");
            assert_eq!(masked(&token), format!("{before}[secret:jwt]"));
        }
    }

    #[test]
    fn a_private_key_is_masked_whole_even_in_json_or_without_its_end() {
        let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} RSA PRIVATE KEY-----"));
        let body = format!("{begin}\nDEK-Info: AES-128-CBC,0A\n\n{RANDOM}\nAb==\n{end}");
        assert_eq!(
            masked(&format!("{body}\nWhy?\n{body}")),
            "[secret:private_key]\nWhy?\n[secret:private_key]"
        );
        assert_eq!(masked(&body.replace('\n', "\\n")), "[secret:private_key]");
        assert_eq!(
            masked(&format!("{begin}\n{RANDOM}\n{RANDOM}\nWhy?")),
            "[secret:private_key]\nWhy?"
        );
    }

    #[test]
    fn names_and_hashes_are_no_keys() {
        let text = "hf_hub_download_with_a_long_name sk-learn-1-is-a-library-for-models \
            task-0123456789abcdef0123456789 npm_config_registry_for_this_scope \
            da39a3ee5e6b4b0d3255bfef95601890afd80709 -----BEGIN PRIVATE KEY----- is the first line";
        assert_eq!(masked(text), text);
    }
}
