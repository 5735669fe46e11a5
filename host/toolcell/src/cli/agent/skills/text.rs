//! How skills are shown to a person.

use toolcell_agent::home::{Provenance, Release, SkillRecord};
use toolcell_agent::timestamp;
use toolcell_runtime::word;

pub fn line(SkillRecord { skill, provenance }: &SkillRecord) -> String {
    format!(
        "{:24}  v{:<2}  {:10}  {:>4} uses  {}  {}\n",
        skill.name,
        provenance.version,
        word(skill.state),
        skill.uses,
        timestamp(skill.used_at),
        skill.description
    )
}

pub fn details(SkillRecord { skill, provenance }: &SkillRecord) -> String {
    let Provenance { origin, scope, version, releases, imports, last_used, tasks, success_rate } =
        provenance;
    let rate = success_rate.map(|rate| format!("{:.0}% of {tasks} tasks", rate * 100.0));
    let facts = [
        ("description", Some(skill.description.clone())),
        ("category", skill.category.clone()),
        ("modules", imports.clone()),
        ("state", Some(word(skill.state))),
        ("version", Some(version.to_string())),
        ("author", Some(word(origin.author))),
        ("conversation", origin.conversation_id.clone()),
        ("task", origin.task_id.map(|task| task.to_string())),
        ("run", origin.run_id.clone()),
        ("scope", Some(scope.clone())),
        ("uses", Some(skill.uses.to_string())),
        ("last used", last_used.clone()),
        ("success", rate),
    ];
    let facts =
        facts.into_iter().filter_map(|(name, value)| Some(format!("  {name:14}{}\n", value?)));
    let releases = releases.iter().map(|Release { version, proposal, at, author }| {
        format!("  v{version:<13}{at}, proposal {proposal}, by the {}\n", word(author))
    });
    format!("{}\n{}", skill.name, String::from_iter(facts.chain(releases)))
}
