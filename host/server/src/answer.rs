//! The body with which a person approves or denies a call, of a run or of a conversation.

use serde::Deserialize;
use toolcell_runtime::Answer;

use crate::problem::Problem;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerRequest {
    pub digest: Option<String>,
    #[serde(rename = "for")]
    scope: Option<Answer>,
}

impl AnswerRequest {
    pub fn parse(body: &[u8]) -> Result<Self, Problem> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(body).map_err(Problem::bad_body)
    }

    /// Returns how long an approval holds. It must name its question, which may have changed.
    pub fn approval(&self) -> Result<Answer, Problem> {
        match self.scope.unwrap_or(Answer::Once) {
            scope @ (Answer::Once | Answer::Run | Answer::Always) if self.digest.is_some() => {
                Ok(scope)
            }
            _ => Err(Problem::bad_request(
                r#"send the digest of the question that you saw, and "for" as once, run or always"#,
            )),
        }
    }
}
