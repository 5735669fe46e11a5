//! Finds and ranks the messages that match a query, with a bounded amount of work.
//!
//! FTS5's `bm25` scores every match, which takes seconds for a common word in a large archive. Here
//! the query is split into clauses, and only the rows of their matches are read. The rarest clauses
//! decide a ranking, so they are read whole, and the commonest only from the newest match backwards.

use std::collections::BinaryHeap;
use std::ops::RangeInclusive;

use super::messages::Filter;
use super::query::{Node, Query};
use super::{Archive, Result, tsvectors};
use crate::sql::{self, Connection, Value};

/// So many of a clause's newest matches are read first, to learn how common it is.
const SAMPLE_ROWS: usize = 400;
/// The rows that one query may read beyond its samples.
const MAX_ROWS: usize = 150_000;
/// The match of a phrase or of `AND` counts as this many rows, since others are passed on the way.
const ROWS_PER_COMPARED_MATCH: usize = 20;
/// The length of a message is looked up for this many of the best matches.
const FINALISTS: usize = 200;
/// Up to this many messages, `bm25` is quick whatever the query.
const SMALL_ARCHIVE: f64 = 3000.0;
/// These are the constants of FTS5's `bm25`, so that its scores and ours can be added.
const K1: f64 = 1.2;
const B: f64 = 0.75;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    #[default]
    Best,
    Newest,
    Oldest,
}

/// The matches of one clause that have been read, newest first.
struct Matches {
    clause: Node,
    rows: Vec<i64>,
    is_whole: bool,
    /// The number of all matches, which is an estimate unless they have all been read.
    count: f64,
}

#[derive(Clone, Copy)]
struct Score {
    row: i64,
    /// The sum of what `bm25` has given.
    exact: f64,
    /// The sum of the other clauses' rarities, which is yet to be weighed by the message's length.
    rarity: f64,
}

struct Search<'a> {
    database: &'a Connection,
    filter: &'a Filter,
    range: RangeInclusive<i64>,
    messages: f64,
    mean_words: f64,
}

impl Archive {
    /// Returns the rows of up to `limit` messages that match.
    pub fn search_words(
        &self,
        query: &Query,
        filter: &Filter,
        order: Order,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let Some(root) = &query.root else { return Ok(Vec::new()) };
        self.read_apart(|database| {
            let search = Search::new(database, filter)?;
            let is_small = search.messages <= SMALL_ARCHIVE;
            let mut sample = limit.max(if is_small { MAX_ROWS } else { SAMPLE_ROWS });
            loop {
                let (found, has_seen_all) = match order {
                    Order::Best => search.best(root, sample, limit)?,
                    _ => search.by_time(root, order, sample, limit)?,
                };
                if has_seen_all || found.len() >= limit {
                    return Ok(found);
                }
                // The filter has left too few of what was read.
                sample = sample.saturating_mul(16);
            }
        })
    }
}

impl<'a> Search<'a> {
    fn new(database: &'a Connection, filter: &'a Filter) -> sql::Result<Self> {
        let totals: Vec<f64> = if database.is_postgres() {
            let sql = "SELECT messages, words FROM word_totals";
            database.first(sql, (), |row| Ok(vec![row.get(0)?, row.get(1)?]))?.unwrap_or_default()
        } else {
            // This record of FTS5 has the number of its rows, and then that of their words.
            let sql = "SELECT block FROM words_data WHERE id = 1";
            database.first(sql, (), |row| Ok(varints(row.blob(0)?).collect()))?.unwrap_or_default()
        };
        let messages = totals.first().map_or(1.0, |count| count.max(1.0));
        let mean_words = totals.get(1).map_or(1.0, |words| (words / messages).max(1.0));
        Ok(Self { database, filter, range: filter.rows(database)?, messages, mean_words })
    }

    fn rows(&self, node: &Node, last: i64, order: Order, limit: usize) -> sql::Result<Vec<i64>> {
        let mut parameters = vec![Value::from(*self.range.start()), last.into()];
        let direction = if order == Order::Oldest { "ASC" } else { "DESC" };
        let sql = format!(
            "{} ORDER BY id {direction} LIMIT {limit}",
            node.select(self.database, &mut parameters)
        );
        self.database.all(&sql, parameters, |row| row.get(0))
    }

    /// Like [`best`](Self::best), this also says whether every match has been looked at.
    fn by_time(
        &self,
        root: &Node,
        order: Order,
        sample: usize,
        limit: usize,
    ) -> sql::Result<(Vec<i64>, bool)> {
        let rows = self.rows(root, *self.range.end(), order, sample)?;
        let mut found = Vec::new();
        for &row in &rows {
            if found.len() < limit && self.filter.admits(self.database, row)? {
                found.push(row);
            }
        }
        Ok((found, rows.len() < sample))
    }

    fn best(&self, root: &Node, sample: usize, limit: usize) -> sql::Result<(Vec<i64>, bool)> {
        let clauses = self.read_clauses(root, sample)?;
        let scores = self.scores(&clauses)?;
        // No score is negative, so their bits are in the same order as they are.
        let key = |(at, score): (usize, &Score)| ((score.exact + score.rarity).to_bits(), at);
        let mut best_first = BinaryHeap::from_iter(scores.iter().enumerate().map(key));
        let mut finalists = Vec::new();
        while finalists.len() < FINALISTS.max(limit)
            && let Some((_, at)) = best_first.pop()
        {
            let Score { row, exact, rarity } = scores[at];
            if self.filter.admits(self.database, row)? {
                finalists.push((exact + rarity * self.weight_of_length(row)?, row));
            }
        }
        finalists.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        let found = finalists.into_iter().take(limit).map(|(_, row)| row).collect();
        Ok((found, clauses.iter().all(|matches| matches.is_whole)))
    }

    fn read_clauses(&self, root: &Node, sample: usize) -> sql::Result<Vec<Matches>> {
        let (first, last) = (*self.range.start(), *self.range.end());
        let mut all = Vec::new();
        for clause in root.clauses() {
            let rows = self.rows(&clause, last, Order::Newest, sample)?;
            let is_whole = rows.len() < sample;
            let oldest = rows.last().filter(|_| !is_whole).unwrap_or(&first);
            let share_read = (last - oldest + 1).max(1) as f64 / (last - first + 1).max(1) as f64;
            all.push(Matches { clause, count: rows.len() as f64 / share_read, rows, is_whole });
        }
        // More rows serve only to find the messages that match several clauses.
        if all.len() == 1 {
            return Ok(all);
        }
        all.sort_by(|a, b| a.count.total_cmp(&b.count));
        let mut rows_left = MAX_ROWS;
        for matches in all.iter_mut().filter(|matches| !matches.is_whole) {
            let is_plain = matches.clause.is_one_word() || matches.clause.spelling().is_some();
            let cost = if is_plain { 1 } else { ROWS_PER_COMPARED_MATCH };
            let (Some(oldest), limit @ 1..) = (matches.rows.last(), rows_left / cost) else {
                continue;
            };
            let older = self.rows(&matches.clause, oldest - 1, Order::Newest, limit)?;
            rows_left -= older.len() * cost;
            matches.is_whole = older.len() < limit;
            matches.rows.extend(older);
            if matches.is_whole {
                matches.count = matches.rows.len() as f64;
            }
        }
        Ok(all)
    }

    /// Returns one score for each message that matches any clause, oldest first.
    fn scores(&self, clauses: &[Matches]) -> sql::Result<Vec<Score>> {
        let mut scores = Vec::with_capacity(clauses.iter().map(|each| each.rows.len()).sum());
        for Matches { clause, rows, is_whole, count } in clauses {
            let is_rare_word = clause.is_one_word() && rows.len() < SAMPLE_ROWS;
            let is_quick = self.messages <= SMALL_ARCHIVE || is_rare_word;
            // `bm25` counts a word in the whole archive, where it may be less rare than in a range.
            let is_quick = is_quick && *is_whole && self.filter.conversation.is_none();
            let rarity = ((self.messages - count + 0.5).max(0.5) / (count + 0.5)).ln().max(1e-6);
            match is_quick.then(|| self.exact_scores(clause, rarity)).transpose()?.flatten() {
                Some(exact) => scores.extend(exact),
                None => {
                    scores.extend(rows.iter().rev().map(|&row| Score { row, exact: 0.0, rarity }))
                }
            }
        }
        // Each clause has given a sorted run, and the stable sort only merges those.
        scores.sort_by_key(|score| score.row);
        scores.dedup_by(|next, kept| {
            if next.row == kept.row {
                kept.exact += next.exact;
                kept.rarity += next.rarity;
            }
            next.row == kept.row
        });
        Ok(scores)
    }

    /// Returns BM25's score of each match of a clause, if the index can tell that.
    fn exact_scores(&self, clause: &Node, rarity: f64) -> sql::Result<Option<Vec<Score>>> {
        let score = |row, exact| Score { row, exact, rarity: 0.0 };
        if self.database.is_postgres() {
            let Node::Term { text, .. } = clause else { return Ok(None) };
            let found = clause.is_one_word().then(|| tsvectors::frequencies(self.database, text));
            let weigh = |(row, times, words)| score(row, rarity * self.weight(times, words));
            return Ok(found.transpose()?.map(|found| found.into_iter().map(weigh).collect()));
        }
        let sql = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ?";
        let read = |expression| {
            self.database.all(sql, [expression], |found| Ok(score(found.get(0)?, found.get(1)?)))
        };
        clause.expression().map(read).transpose()
    }

    /// Returns the factor that BM25 gives to a word that a message of so many words has so often.
    fn weight(&self, times: f64, words: f64) -> f64 {
        times * (K1 + 1.0) / (times + K1 * (1.0 - B + B * words / self.mean_words))
    }

    /// Returns the factor of a word that a message has once.
    fn weight_of_length(&self, row: i64) -> sql::Result<f64> {
        let words = if self.database.is_postgres() {
            let sql = "SELECT length FROM words WHERE message = ? LIMIT 1";
            self.database.first(sql, [row], |row| row.get(0))?
        } else {
            let sql = "SELECT sz FROM words_docsize WHERE id = ?";
            self.database.first(sql, [row], |row| Ok(varints(row.blob(0)?).next()))?.flatten()
        };
        Ok(self.weight(1.0, words.unwrap_or(self.mean_words)))
    }
}

/// Reads SQLite's integers of variable length, which have seven bits in each byte.
fn varints(bytes: &[u8]) -> impl Iterator<Item = f64> {
    let add = |number, byte: &u8| number * 128.0 + f64::from(byte & 0x7f);
    bytes.split_inclusive(|byte| *byte < 0x80).map(move |digits| digits.iter().fold(0.0, add))
}
