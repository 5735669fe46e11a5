//! Reads five cron fields, and names the one that is wrong.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

/// Each field's name, its values, how many those are, and the unit of an interval of its steps.
const FIELDS: [(&str, &str, u64, &str); 5] = [
    ("minute", "0 to 59", 60, "m"),
    ("hour", "0 to 23", 24, "h"),
    ("day of the month", "1 to 31", 31, "d"),
    ("month", "1 to 12, or jan to dec", 12, "months"),
    ("day of the week", "0 to 7, or sun to sat", 7, "d"),
];

/// `text` has single spaces between its fields, or is a name such as `@daily`.
pub fn parse(text: &str) -> Result<Cron, String> {
    // With this rule, a list of times such as `30 2,14 * * *` also runs once in a gap or a fold.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
    let parser = parser.seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
    let parser = parser.build();
    let parsed = parser.parse(text);
    for (place, (field, (name, values, count, unit))) in text.split(' ').zip(FIELDS).enumerate() {
        // The count starts anew in each hour or day, so `*/90` would quietly mean `0`.
        let mut steps =
            field.split(',').filter_map(|item| item.split_once('/')?.1.parse::<u64>().ok());
        if let Some(step) = steps.find(|step| *step > count) {
            return Err(format!(
                "the {name} takes {values}, and so no step of {step}; write every {step}{unit}"
            ));
        }
        // The parser does not say where a mistake is, so each field is tried alone.
        let mut alone = ["*"; 5];
        alone[place] = field;
        if parsed.is_err()
            && !text.starts_with('@')
            && let Err(why) = parser.parse(&alone.join(" "))
        {
            let why = why.to_string();
            let why = why.rsplit(": ").next().unwrap_or_default().trim_end_matches('.');
            return Err(format!("the {name} takes {values}, and is {field:?} ({why})"));
        }
    }
    parsed.map_err(|why| why.to_string())
}
