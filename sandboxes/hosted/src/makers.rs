//! The makers of hosted sandboxes, with the SDK of each.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Maker {
    /// The name of the backend, and of its module in the adapter.
    pub name: &'static str,
    pub title: &'static str,
    /// The SDK's name on PyPI, and the one version that the adapter is tested with.
    sdk: &'static str,
    sdk_version: &'static str,
    key_variables: &'static [&'static str],
}

static MAKERS: [Maker; 4] = [
    Maker {
        name: "daytona",
        title: "Daytona",
        sdk: "daytona",
        sdk_version: "2.17.0",
        key_variables: &["DAYTONA_API_KEY"],
    },
    Maker {
        name: "modal",
        title: "Modal",
        sdk: "modal",
        sdk_version: "1.7.1",
        key_variables: &["MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET"],
    },
    Maker {
        name: "vercel",
        title: "Vercel",
        sdk: "vercel-sandbox",
        sdk_version: "0.10.0",
        key_variables: &["VERCEL_TOKEN", "VERCEL_PROJECT_ID", "VERCEL_TEAM_ID"],
    },
    Maker {
        name: "e2b",
        title: "E2B",
        sdk: "e2b",
        sdk_version: "2.68.0",
        key_variables: &["E2B_API_KEY"],
    },
];

impl Maker {
    pub fn named(name: &str) -> Option<&'static Self> {
        MAKERS.iter().find(|maker| maker.name == name)
    }
}
