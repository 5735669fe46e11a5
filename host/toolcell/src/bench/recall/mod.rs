//! Times searches of a large made-up archive, against the plain ways to do the same.

mod corpus;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use toolcell_agent::home::Home;
use toolcell_agent::recall::{Found, Recall, Request};
use toolcell_agent::{AgentError, Message};
use toolcell_store::archive::recall::baseline::{FloatVectors, rank_every_match};
use toolcell_store::archive::recall::{EmbeddingModel, Filter, Passage, Vector};
use toolcell_store::archive::{Archive, ConversationHeader, NewMessages};

use self::corpus::{Corpus, Kind};
use crate::Error;

const DIMENSIONS: usize = 384;
const MODEL: &str = "made-up";
/// So many messages or vectors are stored at once.
const BATCH: u32 = 1000;
const QUERIES: usize = 40;
/// A baseline may take seconds, so it gets only the first queries of each kind.
const COMPARED_QUERIES: usize = 8;
const HITS: u32 = 5;
/// A search takes this many of the nearest vectors to fuse with its keywords.
const NEAREST: usize = 20;

#[derive(Serialize)]
pub struct Report {
    messages: u32,
    passages: u32,
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct Figure {
    name: &'static str,
    median_ms: f64,
    p90_ms: f64,
    max_ms: f64,
    baseline_mean_ms: f64,
    /// Our time over the baseline's, on the queries that both have had.
    ratio: f64,
    /// The share of the queries whose right answer was among the hits, if they have one.
    found: Option<f64>,
}

#[derive(Default)]
struct Samples {
    ours: Vec<f64>,
    baseline: Vec<f64>,
    are_found: Vec<bool>,
}

impl Samples {
    fn figure(mut self, name: &'static str) -> Figure {
        let baseline: f64 = self.baseline.iter().sum();
        let ratio = self.ours[..self.baseline.len()].iter().sum::<f64>() / baseline;
        self.ours.sort_by(f64::total_cmp);
        let percentile = |percent: usize| self.ours[(self.ours.len() - 1) * percent / 100];
        let found = self.are_found.iter().filter(|is_found| **is_found).count() as f64;
        Figure {
            name,
            median_ms: percentile(50),
            p90_ms: percentile(90),
            max_ms: percentile(100),
            baseline_mean_ms: baseline / self.baseline.len() as f64,
            ratio,
            found: (!self.are_found.is_empty()).then(|| found / self.are_found.len() as f64),
        }
    }
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// Builds the archive in a temporary folder. A million messages take about 1 GB there.
pub async fn measure(messages: u32, passages: u32) -> Result<Report, Error> {
    let folder = tempfile::tempdir()?;
    let home = Arc::new(Home::new(folder.path().into(), folder.path()));
    let corpus = Corpus::new();
    store_messages(&home.archive, &corpus, messages)?;
    let mut figures = Vec::new();
    for (kind, name) in Kind::ALL {
        figures.push(time_keywords(&home, &corpus, kind, messages).await?.figure(name));
    }
    let vectors = time_vectors(&home.archive, folder.path(), messages, passages)?;
    figures.push(vectors.figure("a vector"));
    Ok(Report { messages, passages, figures })
}

fn conversation_of(message: u32) -> String {
    format!("{:036}", message / BATCH)
}

fn store_messages(archive: &Archive, corpus: &Corpus, count: u32) -> Result<(), AgentError> {
    for first in (0..count).step_by(BATCH as usize) {
        let conversation = conversation_of(first);
        archive.create(&ConversationHeader { id: conversation.clone(), ..Default::default() })?;
        let texts = (first..count.min(first + BATCH)).map(|index| corpus.message(index).join(" "));
        let messages = texts.map(|text| (Message::user(text.clone()), text)).collect();
        archive.append(&NewMessages { conversation, known: 0, messages }, false)?;
    }
    Ok(())
}

/// Times all that `session_search` does for a query, from its text to the excerpts.
async fn time_keywords(
    home: &Arc<Home>,
    corpus: &Corpus,
    kind: Kind,
    messages: u32,
) -> Result<Samples, AgentError> {
    let recall = Recall::by_keywords(home.clone());
    let mut random = StdRng::seed_from_u64(kind as u64);
    let mut samples = Samples::default();
    for round in 0..QUERIES {
        let question = corpus.question(kind, messages, &mut random);
        let asker = Some("another conversation".into());
        let request =
            Request { query: Some(question.query), limit: HITS, asker, ..Default::default() };
        let start = Instant::now();
        let recalled = recall.answer(request).await?;
        samples.ours.push(milliseconds_since(start));
        if let (Kind::Question, Found::Messages(hits)) = (kind, recalled.found) {
            let source = (conversation_of(question.source), question.source % BATCH);
            samples
                .are_found
                .push(hits.into_iter().any(|hit| (hit.conversation, hit.number) == source));
        }
        if round < COMPARED_QUERIES {
            let start = Instant::now();
            rank_every_match(&home.archive, &question.expression, HITS)?;
            samples.baseline.push(milliseconds_since(start));
        }
    }
    Ok(samples)
}

fn unit_vector(random: &mut StdRng) -> Vec<f32> {
    let values = Vec::from_iter((0..DIMENSIONS).map(|_| random.random_range(-1.0..1.0f32)));
    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt();
    values.iter().map(|value| value / length).collect()
}

/// Times the scan and the loading of its hits. The right answer is the baseline's nearest vector.
fn time_vectors(
    archive: &Archive,
    folder: &Path,
    messages: u32,
    passages: u32,
) -> Result<Samples, AgentError> {
    let mut random = StdRng::seed_from_u64(0);
    let rounded = |values: &[f32]| Vector::new(values).expect("a unit vector has a direction");
    let message_of = |index: i64| 1 + index % i64::from(messages);
    let floats = FloatVectors(folder.join("floats.db"));
    for first in (0..passages).step_by(BATCH as usize) {
        let end = passages.min(first + BATCH);
        let vectors = Vec::from_iter((first..end).map(|_| unit_vector(&mut random)));
        floats.add(&vectors)?;
        let batch = Vec::from_iter((first..end).zip(&vectors).map(|(index, values)| Passage {
            message: message_of(index.into()),
            start: 0,
            vector: rounded(values),
        }));
        let progress = EmbeddingModel { fingerprint: rounded(&[1.0]), last_message: end.into() };
        archive.add_passages(MODEL, first.into(), &progress, &batch)?;
    }
    let mut samples = Samples::default();
    for round in 0..QUERIES {
        let query = unit_vector(&mut random);
        let start = Instant::now();
        let nearest =
            archive.search_vectors(MODEL, &rounded(&query), &Filter::default(), NEAREST)?;
        let rows = Vec::from_iter(nearest.iter().take(HITS as usize).map(|near| near.message));
        archive.messages_in::<Message>(&rows)?;
        samples.ours.push(milliseconds_since(start));
        if round < COMPARED_QUERIES {
            let start = Instant::now();
            let exact = floats.nearest(&query, 1)?;
            samples.baseline.push(milliseconds_since(start));
            samples.are_found.extend(exact.iter().map(|row| rows.contains(&message_of(row - 1))));
        }
    }
    Ok(samples)
}

impl Report {
    pub fn table(&self) -> String {
        let Self { messages, passages, figures } = self;
        let mut table = format!(
            "{messages} messages, and {passages} passages of {DIMENSIONS} dimensions. Times are in ms.\n\n\
             Query                  median     p90     max  baseline   ratio  found\n"
        );
        for Figure { name, median_ms, p90_ms, max_ms, baseline_mean_ms, ratio, found } in figures {
            let found = found.map(|share| format!("{:6.0}%", share * 100.0)).unwrap_or_default();
            table += &format!(
                "{name:21}{median_ms:8.1}{p90_ms:8.1}{max_ms:8.1}{baseline_mean_ms:10.1}{ratio:8.3}{found}\n"
            );
        }
        table
            + "\nThe baselines are FTS5's ORDER BY rank, and a scan of f32 blobs. `found` is how\n\
               often the source of the words, or the nearest vector, was among the 5 hits.\n"
    }
}
