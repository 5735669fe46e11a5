//! Searches by keywords and by meaning, and fuses the two rankings.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use toolcell_store::archive::recall::{Filter, Order, Query, Vector};

use super::{Found, Method, Recall, Recalled, Request, SearchHit, Sort};
use crate::error::blocking;
use crate::{AgentError, Message};

/// A search waits this long for the vector of its query, and this long for those of new messages.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// Each ranking brings at least this many messages to the fusion. With many more, a message that is
/// far down in both would beat the first of either.
const FUSED_RANKS: usize = 20;
/// The k of reciprocal rank fusion: a message gets 1 / (k + its rank) from each ranking.
const RANK_OFFSET: f64 = 60.0;

/// The query as the embedding model of this name sees it.
struct Meaning {
    model: String,
    vector: Vector,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Hit {
    row: i64,
    /// Where the passage starts by whose meaning the message was found.
    passage: Option<u32>,
}

impl Recall {
    pub(super) async fn search(self: &Arc<Self>, request: Request) -> Result<Recalled, AgentError> {
        let text = request.query.as_deref().unwrap_or_default();
        let query = Query::parse(text);
        let mut notes = Vec::from_iter(query.remark());
        let is_plain = !query.is_exact() && request.sort.is_none() && !query.terms().is_empty();
        let meaning = match request.method {
            Method::Meaning => Some(self.meaning(text, &mut notes).await?),
            Method::Both if is_plain && self.indexer.is_some() => {
                let meaning = self.meaning(text, &mut notes).await;
                meaning.map_err(|why| notes.push(format!("only keywords were used: {why}"))).ok()
            }
            _ => None,
        };
        let recall = self.clone();
        let hits = blocking(move || recall.hits(&request, &query, meaning.as_ref())).await?;
        Ok(Recalled { found: Found::Messages(hits), notes })
    }

    async fn meaning(&self, text: &str, notes: &mut Vec<String>) -> Result<Meaning, AgentError> {
        let indexer = self.indexer()?;
        let vector = indexer.embed_query(text, QUERY_TIMEOUT).await?;
        match timeout(CATCH_UP_TIMEOUT, indexer.catch_up()).await {
            Ok(Ok(_)) => {}
            Ok(Err(why)) => notes.push(format!("some messages are found only by keywords: {why}")),
            Err(_) => {
                indexer.start();
                let note = "some messages are found only by keywords, until they are embedded; \
                            `toolcell conversations index` does that now";
                notes.push(note.into());
            }
        }
        Ok(Meaning { model: indexer.model().into(), vector })
    }

    fn hits(
        &self,
        request: &Request,
        query: &Query,
        meaning: Option<&Meaning>,
    ) -> Result<Vec<SearchHit>, AgentError> {
        let limit = request.limit as usize;
        let asker = request.asker.clone().filter(|_| request.conversation.is_none());
        let others = Filter {
            conversation: request.conversation.clone(),
            except_conversation: asker.clone(),
            roles: request.roles.clone(),
        };
        let mut hits = self.ranked(request, query, meaning, &others)?;
        // The asker's own question is the best match of most queries, and tells it nothing. Its
        // older messages may have been compressed away, so they get the places that are left.
        if hits.len() < limit && asker.is_some() {
            let own = Filter { conversation: asker, except_conversation: None, ..others };
            hits.extend(self.ranked(request, query, None, &own)?);
        }
        hits.truncate(limit);
        let rows = Vec::from_iter(hits.iter().map(|hit| hit.row));
        let terms = query.terms();
        let messages = self.home.archive.messages_in::<Message>(&rows)?.into_iter().zip(hits);
        let shown =
            |(found, hit): (_, Hit)| SearchHit::around(found, &self.secrets, hit.passage, &terms);
        Ok(messages.map(shown).collect())
    }

    fn ranked(
        &self,
        request: &Request,
        query: &Query,
        meaning: Option<&Meaning>,
        filter: &Filter,
    ) -> Result<Vec<Hit>, AgentError> {
        let archive = &self.home.archive;
        let depth = (request.limit as usize).max(if meaning.is_some() { FUSED_RANKS } else { 0 });
        let order = match request.sort {
            None => Order::Best,
            Some(Sort::Newest) => Order::Newest,
            Some(Sort::Oldest) => Order::Oldest,
        };
        let mut rankings = Vec::new();
        if request.method != Method::Meaning {
            let rows = archive.search_words(query, filter, order, depth)?;
            rankings.push(rows.into_iter().map(|row| Hit { row, passage: None }).collect());
        }
        if let Some(Meaning { model, vector }) = meaning {
            let nearest = archive.search_vectors(model, vector, filter, depth)?.into_iter();
            let hits = nearest.map(|near| Hit { row: near.message, passage: Some(near.start) });
            rankings.push(hits.collect());
        }
        Ok(fuse(rankings))
    }
}

/// Merges rankings by reciprocal rank. Of two hits that tie, that of the earlier ranking is first.
fn fuse(rankings: Vec<Vec<Hit>>) -> Vec<Hit> {
    let mut scored: Vec<(f64, Hit)> = Vec::new();
    for (rank, hit) in rankings.into_iter().flat_map(|ranking| (1..).zip(ranking)) {
        let score = 1.0 / (RANK_OFFSET + f64::from(rank));
        match scored.iter_mut().find(|(_, known)| known.row == hit.row) {
            Some((sum, _)) => *sum += score,
            None => scored.push((score, hit)),
        }
    }
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, hit)| hit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_in_both_rankings_beats_the_first_of_either() {
        let ranking = |rows: [i64; 3]| rows.map(|row| Hit { row, passage: None }).to_vec();
        let fused = fuse(vec![ranking([1, 2, 3]), ranking([4, 5, 3])]);
        assert_eq!(Vec::from_iter(fused.iter().map(|hit| hit.row)), [3, 1, 4, 2, 5]);
    }
}
