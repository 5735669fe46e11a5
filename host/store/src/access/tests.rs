use futures::executor::block_on;

use super::*;
use crate::testing::{Place, on_both_databases};

on_both_databases!(
    a_token_made_or_revoked_on_one_node_shows_on_another,
    a_flood_pushes_out_only_the_same_tenants_entries_of_its_kind,
    refusals_past_the_rate_are_counted
);

fn all(audit: &Audit, kind: EventKind) -> Vec<Event> {
    let query = AuditQuery { after: Some(0), kind: Some(kind), limit: Some(1000) };
    block_on(audit.entries(query)).unwrap().into_iter().map(|entry| entry.event).collect()
}

fn a_token_made_or_revoked_on_one_node_shows_on_another(place: &Place) {
    let [here, there] = [(); 2].map(|()| Tokens::new(place.storage()));
    let before = there.version().unwrap();
    let (token, text) = here.create("acme", Role::Approve, Some("Ada"), "root").unwrap();
    let [seen] = &there.list().unwrap()[..] else { panic!("there is one token") };
    assert_eq!((&seen.hash, seen.role, &seen.revoked_at), (&hash_of(&text), Role::Approve, &None));
    let made = there.version().unwrap();

    assert!(here.revoke(&token.id, Some("other"), "root").unwrap().is_none());
    for id_or_text in [&text, &token.id] {
        assert!(here.revoke(id_or_text, None, "root").unwrap().unwrap().revoked_at.is_some());
    }
    assert!(before < made && made < there.version().unwrap());
    let log = all(&Audit::new(place.storage(), 10).of_tenant("acme"), EventKind::Decision);
    assert_eq!(Vec::from_iter(log.iter().map(|it| &it.action)), ["tokens.create", "tokens.revoke"]);
}

fn a_flood_pushes_out_only_the_same_tenants_entries_of_its_kind(place: &Place) {
    let quiet = Audit::new(place.storage(), 20);
    let flood = quiet.of_tenant("flood");
    quiet.note(Event::new(EventKind::Activity, "run"));
    let decision = Event::new(EventKind::Decision, "undo");
    let id = block_on(flood.record(decision.clone())).unwrap();
    block_on(flood.conclude(id, decision.outcome("200")));
    for number in 0..500 {
        flood.note(Event::new(EventKind::Activity, "run").on(&number.to_string()));
    }
    let runs = all(&flood, EventKind::Activity);
    assert!((20..=22).contains(&runs.len()), "{}", runs.len());
    assert_eq!(runs.last().unwrap().object.as_deref(), Some("499"));
    assert_eq!(all(&flood, EventKind::Decision)[0].outcome.as_deref(), Some("200"));
    assert_eq!(all(&quiet, EventKind::Activity).len(), 1);
}

fn refusals_past_the_rate_are_counted(place: &Place) {
    let audit = Audit::new(place.storage(), 1000);
    for who in std::iter::repeat_n("loud", 100).chain(["quiet"]) {
        audit.note(Event::new(EventKind::Refusal, "run").by(who));
    }
    drop(audit);
    let log = all(&Audit::new(place.storage(), 1000), EventKind::Refusal);
    assert_eq!(log.len(), 62);
    assert_eq!(log[60].who.as_deref(), Some("quiet"));
    assert_eq!((&*log[61].action, &*log[61].detail["count"]), ("audit.left_out", "40"));
}
