use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;
use crate::archive::{ConversationHeader, ConversationKind, MIGRATIONS, NewMessages};
use crate::testing::{Place, on_both_databases};

on_both_databases!(
    operators_mean_what_they_say,
    a_prefix_goes_by_spelling_and_a_word_by_its_stem,
    code_and_unspaced_scripts_are_found,
    no_query_fails,
    a_small_archive_is_ranked_as_fts5_ranks_it,
    a_word_counts_more_if_it_is_repeated,
    an_old_match_is_found_behind_thousands_of_newer_ones,
    children_and_reviewers_are_neither_found_nor_embedded,
    passages_are_stored_once_and_searched_by_model,
    a_long_message_is_searched_to_its_end,
);

fn add(archive: &Archive, id: &str, kind: ConversationKind, role: &str, texts: &[&str]) {
    archive.create(&ConversationHeader { id: id.into(), kind, ..Default::default() }).unwrap();
    let message = |text: &&str| (json!({"role": role, "text": text}), text.to_string());
    let messages = texts.iter().map(message).collect();
    archive.append(&NewMessages { conversation: id.into(), known: 0, messages }, false).unwrap();
}

/// The texts get the rows from 1 on.
fn archive_of(place: &Place, texts: &[&str]) -> Archive {
    let archive = Archive::new(place.storage());
    add(&archive, "first", ConversationKind::User, "user", texts);
    archive
}

fn search(archive: &Archive, query: &str, order: Order) -> Vec<i64> {
    let found = archive.search_words(&Query::parse(query), &Filter::default(), order, 10);
    found.unwrap_or_else(|error| panic!("{query:?}: {error}"))
}

#[track_caller]
fn assert_matches(archive: &Archive, cases: &[(&str, &[i64])]) {
    for (query, expected) in cases {
        assert_eq!(search(archive, query, Order::Oldest), *expected, "{query}");
        let mut ranked = search(archive, query, Order::Best);
        ranked.sort();
        assert_eq!(ranked, *expected, "{query}, ranked");
    }
}

fn operators_mean_what_they_say(place: &Place) {
    let archive =
        archive_of(place, &["red fox", "red hen", "fox is red", "blue hen", "salt and pepper"]);
    assert_matches(
        &archive,
        &[
            ("fox blue", &[1, 3, 4]),
            ("fox OR blue", &[1, 3, 4]),
            ("red AND hen", &[2]),
            ("\"red fox\"", &[1]),
            ("“red fox”", &[1]),
            ("red NOT fox", &[2]),
            ("red AND NOT fox", &[2]),
            ("NOT fox red", &[2]),
            ("red blue NOT fox", &[2, 4]),
            ("fox blue AND hen", &[4]),
            ("red AND hen OR salt", &[2, 5]),
            ("red AND (hen OR salt)", &[2]),
            ("hen NOT (red OR salt)", &[4]),
            ("re* AND (he* OR salt) OR pep* NOT fo*", &[2, 5]),
            ("\"red fo\"*", &[1]),
            ("Is blue and", &[4]),
            ("blue IS", &[3, 4]),
            ("is and", &[3, 5]),
            ("red AND is", &[3]),
            ("AND blue OR", &[4]),
            ("\"blue", &[4]),
            ("(blue", &[4]),
            ("blue) salt", &[4, 5]),
            ("NOT fox", &[]),
        ],
    );
}

fn a_prefix_goes_by_spelling_and_a_word_by_its_stem(place: &Place) {
    let texts = ["deployment", "deployed", "running", "keyboard", "resume", "red", "Überweisung"];
    let archive = archive_of(place, &texts);
    assert_matches(
        &archive,
        &[
            ("deploy*", &[1, 2]),
            ("runni*", &[3]),
            ("key*", &[4]),
            ("res*", &[5]),
            ("r*", &[3, 5, 6]),
            ("uberw*", &[7]),
            ("runs", &[3]),
        ],
    );
}

fn code_and_unspaced_scripts_are_found(place: &Place) {
    let archive = archive_of(
        place,
        &[
            "built with c++ on us-east-1",
            "print(total) in app.py",
            "用Python写的支付服务超时了",
            "データベースのtimeoutを直した",
            "서버가 멈췄다",
        ],
    );
    assert_matches(
        &archive,
        &[
            ("c++", &[1]),
            ("us-east-1", &[1]),
            ("(print(total) OR nothing) AND app.py", &[2]),
            ("text:built", &[]),
            ("python", &[3]),
            ("pyth*", &[3]),
            ("超时", &[3]),
            ("时超", &[]),
            ("支付*", &[3]),
            ("Python脚本", &[3]),
            ("为什么支付会超时", &[3]),
            ("timeout AND データベース", &[4]),
            ("서버", &[5]),
        ],
    );
}

fn no_query_fails(place: &Place) {
    let archive = archive_of(place, &["a fox", "支付"]);
    let pieces = [
        " ", " ", " AND ", " OR ", " NOT ", " (", ") ", "(", ")", "\"", "”", "*", "* ", "fox", "a",
        "NEAR", "-", "+", "^", ":", "{", "'", "\0", "支", "ǅ", "ª", "ⓐ", "aⓐb", "\u{301}", "🦀",
        "_",
    ];
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..600 {
        let length = random.random_range(1..30);
        let query = String::from_iter((0..length).map(|_| *pieces.choose(&mut random).unwrap()));
        assert!(search(&archive, &query, Order::Best).len() <= 2);
    }
    for nested in ["fox AND (a OR ", "fo* NOT (a* OR ", "("] {
        assert!(search(&archive, &(nested.repeat(500) + "fox"), Order::Best).len() <= 1);
    }
    assert!(Query::parse(&"word ".repeat(33)).remark().unwrap().contains("first 32"));
}

fn a_small_archive_is_ranked_as_fts5_ranks_it(place: &Place) {
    let mut random = StdRng::seed_from_u64(2);
    let texts = Vec::from_iter((1..200).map(|length| {
        String::from_iter((0..length).map(|_| format!("w{} ", random.random_range(0..400))))
    }));
    let (texts, sqlite) = (Vec::from_iter(texts.iter().map(String::as_str)), Place::sqlite());
    let archive = archive_of(place, &texts);
    let expected =
        baseline::rank_every_match(&archive_of(&sqlite, &texts), "w1 OR w2 OR w3", 10).unwrap();
    assert_eq!(search(&archive, "w1 w2 w3", Order::Best), expected);
}

fn a_word_counts_more_if_it_is_repeated(place: &Place) {
    let archive = archive_of(place, &[vec!["fox fox"], vec!["a fox"; 500]].concat());
    assert_eq!(search(&archive, "fox", Order::Best)[0], 1);
}

fn an_old_match_is_found_behind_thousands_of_newer_ones(place: &Place) {
    let archive = archive_of(place, &["billing timeout"]);
    let newer = ["billing report", "timeout again", "lunch", "tea"].repeat(1000);
    add(&archive, "second", ConversationKind::User, "tool", &newer);
    assert_eq!(search(&archive, "timeout billing", Order::Best)[0], 1);
    assert_eq!(search(&archive, "time* bill*", Order::Best)[0], 1);
    assert_eq!(search(&archive, "timeout", Order::Newest)[0], 3999);
    for filter in [
        Filter { roles: vec!["assistant".into(), "user".into()], ..Filter::default() },
        Filter { conversation: Some("first".into()), ..Filter::default() },
        Filter { except_conversation: Some("second".into()), ..Filter::default() },
    ] {
        for order in [Order::Best, Order::Newest] {
            assert_eq!(
                archive.search_words(&Query::parse("timeout"), &filter, order, 5),
                Ok(vec![1])
            );
        }
    }
}

fn children_and_reviewers_are_neither_found_nor_embedded(place: &Place) {
    let archive = archive_of(place, &["walrus"]);
    add(&archive, "child", ConversationKind::Child, "user", &["walrus"]);
    add(&archive, "review", ConversationKind::Review, "user", &["walrus"]);
    assert_matches(&archive, &[("walrus", &[1]), ("wal*", &[1])]);
    assert_eq!(archive.dialogue_after::<serde_json::Value>(0, 10).unwrap().len(), 1);
}

#[test]
fn the_messages_of_format_1_are_found_by_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let old = Connection::open_file(folder.path().join("agent.db"), &MIGRATIONS[..1]).ok().unwrap();
    let call = |tool, code| json!([{"id": "c", "tool": tool, "arguments": {"code": code}}]);
    assert!(old.run("INSERT INTO conversations VALUES ('old', 0, 0, '', '[]')", ()).is_ok());
    for message in [
        json!({"role": "user", "text": "先检查deploymentのlogs, then go"}),
        json!({"role": "assistant", "text": "", "calls": call("execute_code", "x\ndeployer()")}),
        json!({"role": "assistant", "text": "", "calls": call("session_search", "deploy")}),
        json!({"role": "tool", "tool": "session_search", "text": "deployment"}),
    ] {
        let sql = "INSERT INTO messages SELECT NULL, 'old', count(*), 0, ? FROM messages";
        assert!(old.run(sql, [message.to_string()]).is_ok());
    }
    assert_matches(
        &Archive::new(folder.path()),
        &[("deploy*", &[1, 2]), ("exec*", &[2]), ("deployment* AND logs* AND then*", &[1])],
    );
}

#[test]
fn rounding_hardly_moves_a_cosine() {
    let mut random = StdRng::seed_from_u64(3);
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    for _ in 0..100 {
        let [a, b] = [(); 2].map(|()| [(); 384].map(|()| random.random_range(-1.0..2.0f32)));
        let exact = dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt();
        let rounded = Vector::new(&a).unwrap().cosine(&Vector::new(&b).unwrap()).unwrap();
        assert!((exact - rounded).abs() < 0.002, "{exact} {rounded}");
    }
    for bad in [&[][..], &[0.0], &[1.0, f32::NAN], &[f32::INFINITY]] {
        assert_eq!(Vector::new(bad), None);
    }
}

fn passages_are_stored_once_and_searched_by_model(place: &Place) {
    let archive = archive_of(place, &["east", "north"]);
    let vector = |x, y| Vector::new(&[x, y]).unwrap();
    let passage = |message, start, x, y| Passage { message, start, vector: vector(x, y) };
    let passages = [passage(1, 0, 1.0, 0.0), passage(2, 0, 0.0, 1.0), passage(2, 9, 1.0, 2.0)];
    let progress = EmbeddingModel { fingerprint: vector(1.0, 1.0), last_message: 2 };
    assert_eq!(archive.add_passages("m", 0, &progress, &passages), Ok(true));
    assert_eq!(archive.add_passages("m", 0, &progress, &passages), Ok(false));
    let nearest = |model| {
        let found = archive.search_vectors(model, &vector(2.0, 3.0), &Filter::default(), 5);
        Vec::from_iter(found.unwrap().iter().map(|near| (near.message, near.start)))
    };
    assert_eq!(nearest("m"), [(2, 9), (1, 0)]);
    assert_eq!(nearest("other"), []);
}

fn a_long_message_is_searched_to_its_end(place: &Place) {
    let filler = String::from_iter((0..40_000).map(|number| format!("w{} ", number % 9000)));
    let archive = archive_of(place, &[&format!("walrus {filler} red fox {}", "x".repeat(9000))]);
    assert_matches(&archive, &[("walrus AND \"red fox\"", &[1]), ("walrus NOT fox", &[])]);
    for start in 215..260 {
        let phrase = format!("\"w{start} w{} w{}\" NOT absent", start + 1, start + 2);
        assert_eq!(search(&archive, &phrase, Order::Newest), [1]);
    }
}
