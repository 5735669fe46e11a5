//! The choices of a hosted backend, and of a [`Launcher`](crate::backend::Launcher) of the
//! program's own.

use std::path::PathBuf;
use std::time::Duration;

use super::BackendChoice;

impl BackendChoice {
    /// Runs each script in a sandbox at Daytona. `image` is a name that is registered there, or a
    /// registry's image with its tag. This needs Daytona's SDK and `DAYTONA_API_KEY`.
    pub fn daytona(image: impl Into<String>) -> Self {
        Self::named("daytona", vec![image.into()])
    }

    /// Runs each script in a sandbox at Modal. `image` is a registry's image, or the id of one at
    /// Modal. This needs Modal's SDK and a token.
    pub fn modal(image: impl Into<String>) -> Self {
        Self::named("modal", vec![image.into()])
    }

    /// Runs each script in a Vercel Sandbox, of Vercel's own image unless `image` names one in its
    /// registry. This needs Vercel's SDK, `VERCEL_TOKEN`, `VERCEL_PROJECT_ID` and `VERCEL_TEAM_ID`.
    pub fn vercel(image: Option<&str>) -> Self {
        Self::named("vercel", Vec::from_iter(image.map(String::from)))
    }

    /// Runs each script in a sandbox at E2B, of the template `base` unless `template` names
    /// another. This needs E2B's SDK and `E2B_API_KEY`.
    pub fn e2b(template: Option<&str>) -> Self {
        Self::named("e2b", Vec::from_iter(template.map(String::from)))
    }

    /// Runs scripts with the Python behind each shell that `launcher` starts.
    #[cfg(feature = "native")]
    pub fn launcher(launcher: impl toolcell_process::Launcher) -> Self {
        Self { source: super::Source::Launcher(std::sync::Arc::new(launcher)), ..Self::default() }
    }

    /// Chooses the Python or virtualenv on this machine that has the maker's SDK. The default is
    /// the one that toolcell is installed in, or else `python3`.
    pub fn sdk_python(self, python: impl Into<PathBuf>) -> Self {
        Self { sdk_python: Some(python.into()), ..self }
    }

    /// Makes a hosted backend use one sandbox of this name, whose disk is kept from run to run. By
    /// default each run gets a sandbox of its own, which is then destroyed.
    pub fn sandbox_name(self, name: impl Into<String>) -> Self {
        Self { sandbox_name: Some(name.into()), ..self }
    }

    /// Sets the longest that a hosted sandbox lives, which is also what a launcher is told. The
    /// default is a day, or an hour more than the time limit in a command that has no sessions.
    pub fn sandbox_lifetime(self, lifetime: Duration) -> Self {
        Self { sandbox_lifetime: Some(lifetime), ..self }
    }

    /// Whether it has files of its own that outlast a run, so that a workspace can be there.
    pub(crate) fn keeps_files(&self) -> bool {
        match &self.source {
            super::Source::BuiltIn(kind) => {
                kind.is_remote || (kind.is_hosted && self.sandbox_name.is_some())
            }
            #[cfg(feature = "native")]
            super::Source::Launcher(launcher) => !launcher.is_disposable(),
            super::Source::Custom(_) => false,
        }
    }

    /// Returns the account of a backend whose row says that it is hosted.
    #[cfg(feature = "hosted")]
    pub(crate) fn account(&self) -> toolcell_hosted::Account {
        let maker = self.kind().and_then(|kind| toolcell_hosted::Maker::named(kind.name));
        let maker = maker.expect("each hosted row has a maker");
        toolcell_hosted::Account::new(maker, self.sdk_python.as_deref())
    }
}
