//! Parses a query. Every text is a valid one.

use std::iter::Peekable;
use std::vec::IntoIter;

use super::{UNSPACED, with_word_breaks};

const MAX_TERMS: usize = 32;
const MAX_DEPTH: usize = 6;
const QUOTES: [char; 3] = ['"', '“', '”'];
/// A run of Chinese or Japanese of this length is likely to be several words.
const MIN_CHARS_TO_SPLIT: usize = 4;
/// A match on one of these alone says nothing, and would still take a place among the hits.
const STOP_WORDS: &str = include_str!("stop_words.txt");

/// Words, "phrases" and prefix*, joined by `AND`, `OR`, `NOT` and brackets.
///
/// Terms that stand side by side are alternatives, and bind tightest. `NOT` takes the one term or
/// bracket after it, and `OR` binds loosest. An operator that lacks an operand is ignored.
#[derive(Clone, Debug)]
pub struct Query {
    pub(super) root: Option<Node>,
    is_exact: bool,
    is_cut: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Node {
    /// The words of `text` must follow each other.
    Term {
        text: String,
        is_prefix: bool,
    },
    Any(Vec<Node>),
    All {
        required: Vec<Node>,
        excluded: Vec<Node>,
    },
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    /// A phrase or a prefix.
    Exact(Node),
    And,
    Or,
    Not,
    Open,
    Close,
}

type Tokens = Peekable<IntoIter<Token>>;

impl Query {
    pub fn parse(text: &str) -> Self {
        let mut tokens = tokens(text);
        let is_term = |token: &Token| matches!(token, Token::Word(_) | Token::Exact(_));
        let is_exact =
            tokens.iter().any(|token| matches!(token, Token::Exact(_) | Token::And | Token::Not));
        if !is_exact && tokens.iter().any(|token| is_term(token) && !is_stop_word(token)) {
            tokens.retain(|token| !is_stop_word(token));
        }
        let excess = tokens.iter().enumerate().filter(|(_, token)| is_term(token)).nth(MAX_TERMS);
        let excess = excess.map(|(at, _)| at);
        tokens.truncate(excess.unwrap_or(usize::MAX));
        if !is_exact {
            let parts = Vec::from_iter(tokens.iter().flat_map(parts_of_unspaced).take(MAX_TERMS));
            tokens.extend(parts.into_iter().map(Token::Word));
        }
        let root = alternatives(&mut tokens.into_iter().peekable());
        Self { root, is_exact, is_cut: excess.is_some() }
    }

    /// Whether the query has more than plain words, which a match by meaning would not honour.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// Says what part of the query is not searched for, if any.
    pub fn remark(&self) -> Option<String> {
        match self.root {
            None => Some("the query has no word to look for, and NOT only narrows others".into()),
            _ => self.is_cut.then(|| format!("only the query's first {MAX_TERMS} terms were used")),
        }
    }

    /// Returns the words and phrases that a matching message may have.
    pub fn terms(&self) -> Vec<&str> {
        self.root.iter().flat_map(Node::terms).collect()
    }
}

/// Whether the index could hold anything of this text. It takes the newer emoji for letters.
fn is_searchable(text: &str) -> bool {
    text.chars().any(|c| c.is_alphanumeric() || c >= '\u{1f000}')
}

fn is_stop_word(token: &Token) -> bool {
    let Token::Word(word) = token else { return false };
    // In capitals, such as IT or US, it is a name.
    let is_name = word.len() > 1 && word.chars().all(char::is_uppercase);
    !is_name && STOP_WORDS.split_whitespace().any(|stop_word| stop_word.eq_ignore_ascii_case(word))
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || c.is_control() || "，。、？！：；".contains(c) || QUOTES.contains(&c)
}

/// Splits a query into tokens. No bracket is closed that has not been opened.
fn tokens(mut rest: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut depth = 0;
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let phrase = QUOTES.contains(&first).then(|| after.split_once(QUOTES)).flatten();
        if let Some((phrase, after)) = phrase {
            let is_prefix = phrase.ends_with('*') || after.starts_with('*');
            let text = phrase.trim_end_matches('*').replace(char::is_control, " ");
            let term = is_searchable(&text).then_some(Node::Term { text, is_prefix });
            tokens.extend(term.map(Token::Exact));
            rest = after;
        } else if first == '(' && depth < MAX_DEPTH {
            tokens.push(Token::Open);
            (depth, rest) = (depth + 1, after);
        } else if is_separator(first) {
            rest = after;
        } else {
            let (word, after) = rest.split_at(rest.find(is_separator).unwrap_or(rest.len()));
            // The brackets of `print(x)` belong to the word.
            let closed = word.matches(')').count().saturating_sub(word.matches('(').count());
            let closed = closed.min(depth);
            tokens.extend(word_token(word.trim_end_matches([')', ',', '.', '?'])));
            tokens.extend((0..closed).map(|_| Token::Close));
            (depth, rest) = (depth - closed, after);
        }
    }
    tokens
}

fn word_token(word: &str) -> Option<Token> {
    let text = word.trim_end_matches('*').to_owned();
    Some(match word {
        "AND" => Token::And,
        "OR" => Token::Or,
        "NOT" => Token::Not,
        _ if !is_searchable(word) => return None,
        // The stars of `**bold**` ask for no prefix.
        _ if word.ends_with('*') && !word.ends_with("**") => {
            Token::Exact(Node::Term { text, is_prefix: true })
        }
        _ => Token::Word(text),
    })
}

/// Returns what else to look for when a word is really a sentence without spaces: the Latin words
/// in it, and each pair of its other characters.
fn parts_of_unspaced(token: &Token) -> Vec<String> {
    let Token::Word(word) = token else { return Vec::new() };
    let spaced = with_word_breaks(word);
    let pieces = Vec::from_iter(spaced.split_whitespace());
    let latin = pieces.iter().filter(|piece| !UNSPACED.is_match(piece) && is_searchable(piece));
    let mut parts = Vec::from_iter(latin.map(|piece| piece.to_string()));
    if pieces.len() >= MIN_CHARS_TO_SPLIT || !parts.is_empty() {
        let pairs = pieces.windows(2).filter(|pair| pair.iter().all(|c| UNSPACED.is_match(c)));
        parts.extend(pairs.map(<[_]>::concat));
    }
    parts.retain(|part| part != word);
    parts
}

/// Reads up to the closing bracket, or to the end.
fn alternatives(tokens: &mut Tokens) -> Option<Node> {
    let mut all = Vec::from_iter(conjunction(tokens));
    while tokens.next() == Some(Token::Or) {
        all.extend(conjunction(tokens));
    }
    any(all)
}

fn conjunction(tokens: &mut Tokens) -> Option<Node> {
    let (mut required, mut excluded, mut side_by_side) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_negated = false;
    while let Some(token) = tokens.next_if(|token| !matches!(token, Token::Or | Token::Close)) {
        let operand = match token {
            Token::Word(text) => Some(Node::Term { text, is_prefix: false }),
            Token::Exact(term) => Some(term),
            Token::Open => alternatives(tokens),
            Token::Not => {
                is_negated = true;
                continue;
            }
            _ => {
                required.extend(any(std::mem::take(&mut side_by_side)));
                None
            }
        };
        if std::mem::take(&mut is_negated) { &mut excluded } else { &mut side_by_side }
            .extend(operand);
    }
    required.extend(any(side_by_side));
    if required.len() + excluded.len() == 1 || required.is_empty() {
        return required.pop();
    }
    Some(Node::All { required, excluded })
}

fn any(nodes: Vec<Node>) -> Option<Node> {
    let mut distinct = Vec::new();
    for node in nodes {
        if !distinct.contains(&node) {
            distinct.push(node);
        }
    }
    if distinct.len() > 1 { Some(Node::Any(distinct)) } else { distinct.pop() }
}

impl Node {
    fn terms(&self) -> Vec<&str> {
        match self {
            Self::Term { text, .. } => vec![text],
            Self::Any(nodes) | Self::All { required: nodes, .. } => {
                nodes.iter().flat_map(Self::terms).collect()
            }
        }
    }
}
