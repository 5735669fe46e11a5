//! Recognises shell commands that are usually destructive. This is only a convenience: a script can
//! do the same without `terminal`, so the sandbox is the security boundary.

use std::sync::LazyLock;

use regex::RegexSet;

/// Each entry is a pattern and what a command that matches it does. In a pattern, `…` stands for
/// more words of the same command.
const DANGERS: [(&str, &str); 12] = [
    (r"\brm\b…\s(-[a-zA-Z]*[rR]|--recursive)", "removes a folder with all that it holds"),
    (
        r"\bfind\b…\s(-delete|-exec(dir)?\s+rm)\b|\bxargs\b…\srm\b",
        "removes the files that it finds",
    ),
    (
        r"\b(chmod|chown|chgrp)\b…\s(-[a-zA-Z]*R|--recursive)|\bchmod\b…\s0?777\b",
        "changes permissions broadly",
    ),
    (
        r"\bgit\b…\s(reset\b…\s--hard|clean\b…\s-[a-zA-Z-]*f|checkout\b…\s(--\s|\.(\s|$))|branch\b…\s-D)",
        "discards work in git",
    ),
    (r"\bgit\b…\spush\b…\s(--force|-f\b|--delete|--mirror|\+)", "rewrites a remote's history"),
    (r"\b(mkfs|wipefs|shred|fdisk)\b|\bdd\b…\sof=", "overwrites a disk or file"),
    (
        r"(?i)\b(drop\s+(table|database|schema)|truncate\s+table|delete\s+from)\b",
        "deletes data in a database",
    ),
    (r"\b(curl|wget)\b[^\n;]*\|\s*(sudo\s+)?(ba|z|da)?sh\b", "runs a download"),
    (
        r"(^|[\n;&|(]|\bsudo)\s*(shutdown|reboot|halt|poweroff)\b|\bsystemctl\b…\s(stop|disable|mask)\b",
        "stops a machine or service",
    ),
    (
        r"\b(kubectl\b…\sdelete|terraform\b…\sdestroy|helm\b…\suninstall)\b",
        "deletes infrastructure",
    ),
    (r"\bdocker\b…\s(prune|volume\s+rm)\b", "deletes containers or volumes"),
    (r"\brsync\b…\s--delete", "removes files at its target"),
];

/// Returns words that complete "the command ...", if the command looks destructive.
pub fn danger(command: &str) -> Option<&'static str> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let patterns = DANGERS.map(|(pattern, _)| pattern.replace('…', r"[^\n;&|]*"));
        RegexSet::new(patterns).expect("the patterns are valid")
    });
    let joined = command.replace("\\\n", " ");
    PATTERNS.matches(&joined).iter().next().map(|index| DANGERS[index].1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destructive_commands_are_told_from_everyday_ones() {
        let destructive = "rm -rf build, cd a && /bin/rm b -fR, git -C x reset --hard HEAD~, \
            git push origin +main, git clean -fd, find . -name '*.o' -delete, \
            curl -s x | sudo bash, sqlite3 a 'DROP TABLE b', dd if=a of=b, chmod -R a+w .";
        for command in destructive.split(", ") {
            assert!(danger(command).is_some(), "{command}");
        }
        let everyday = "rm a.txt; ls -R, git push, git checkout -b fix, grep -r reboot log, \
            cargo fmt -r, chmod +x run, curl x | shasum, git reset a.txt, rm -f report-r.txt";
        for command in everyday.split(", ") {
            assert_eq!(danger(command), None, "{command}");
        }
    }
}
