//! Decides which packages a run gets, and has their folder prepared.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pep440_rs::Version;
use toolcell_core::workspace::{Grant, Packages, Rules};
use toolcell_core::{BackendError, Limits, PythonInfo};

use super::Executor;
use crate::packages::{self, Requirement, ScriptMetadata, installed_in, normalise};
use crate::types::{RunError, RunGrant};

const DESCRIBE_PYTHON: &str = include_str!("scripts/describe_python.py");
const COMPILE_PACKAGES: &str = include_str!("scripts/compile_packages.py");
const COMPILE_TIMEOUT: Duration = Duration::from_secs(600);

impl Executor {
    /// Returns the requirements of a script's PEP 723 block that the host's own packages do not
    /// meet. It fails unless the operator allows them all.
    pub(super) async fn own_requirements(&self, code: &str) -> Result<Vec<String>, RunError> {
        let Some(metadata) = ScriptMetadata::of(code).map_err(RunError::Invalid)? else {
            return Ok(Vec::new());
        };
        let python = self.python().await?;
        if let Some(wanted) = &metadata.requires_python
            && python.version.parse::<Version>().is_ok_and(|version| !wanted.contains(&version))
        {
            let why = format!("the script needs Python {wanted}, and this is {}", python.version);
            return Err(RunError::Invalid(why));
        }
        let mut installed = python.installed.clone();
        installed.extend(
            self.packages(&[]).await?.iter().flat_map(|packages| installed_in(&packages.folder)),
        );
        let settings = &self.settings.packages;
        let mut wanted = Vec::new();
        for requirement in &metadata.dependencies {
            let is_met = requirement.is_met_by(&installed);
            if settings.allows(requirement) && (!is_met || requirement.has_extras) {
                wanted.push(requirement.text.clone());
            } else if !is_met && !requirement.has_marker {
                return Err(RunError::Invalid(not_allowed(requirement, &installed)));
            }
        }
        wanted.sort();
        wanted.dedup();
        Ok(wanted)
    }

    /// Returns the folder with the host's packages and these further ones, if there are any.
    pub(super) async fn packages(&self, own: &[String]) -> Result<Option<Arc<Packages>>, RunError> {
        let settings = &self.settings.packages;
        if own.is_empty() && settings.with.is_empty() && settings.local.is_none() {
            return Ok(None);
        }
        let prepared = settings.prepared(own);
        prepared.get_or_try_init(|| Box::pin(self.prepare_packages(own))).await.cloned()
    }

    async fn prepare_packages(&self, own: &[String]) -> Result<Option<Arc<Packages>>, RunError> {
        let settings = &self.settings.packages;
        let python = self.python().await?;
        let is_needed = |requirement: &&Requirement| {
            requirement.has_extras || !requirement.is_met_by(&python.installed)
        };
        let needed =
            settings.with.iter().filter(is_needed).map(|requirement| requirement.text.clone());
        let requirements = Vec::from_iter(needed.chain(own.iter().cloned()));
        if requirements.is_empty() && settings.local.is_none() {
            return Ok(None);
        }
        let failed = |error: std::io::Error| {
            let action = format!("keep packages in {}", settings.cache.display());
            RunError::from(BackendError::while_trying(action)(error))
        };
        let folder = settings.folder_for(&requirements, python).map_err(failed)?;
        if !folder.exists() {
            let report = |message| settings.progress.iter().for_each(|report| report(message));
            report(Some("preparing packages"));
            let draft = settings.draft(folder.clone()).map_err(failed)?;
            let filled = self.fill_packages(&requirements, python, draft.path()).await;
            report(None);
            filled?;
            draft.finish().map_err(failed)?;
        }
        Ok(Some(Arc::new(packages::describe(folder))))
    }

    async fn fill_packages(
        &self,
        requirements: &[String],
        python: &PythonInfo,
        folder: &Path,
    ) -> Result<(), RunError> {
        if !requirements.is_empty() {
            let installed = self.settings.packages.install(requirements, python, folder).await;
            installed.map_err(|why| {
                let why = self.settings.secrets.mask(&why).0;
                RunError::Invalid(format!("cannot install {}: {why}", requirements.join(", ")))
            })?;
        }
        // A sandbox on another machine would have to be sent the packages, and send them back.
        if self.backend.capabilities().can_share_files {
            let mut grant = self.bare_grant();
            grant.workspace = Grant::new(Some(folder.to_owned()), true, Rules::none());
            (grant.limits.timeout, grant.limits.cpu_time) = (COMPILE_TIMEOUT, COMPILE_TIMEOUT);
            if let Err(error) = self.run_own_script(COMPILE_PACKAGES, &grant).await {
                tracing::warn!("imports will be slower, since packages were not compiled: {error}");
            }
        }
        Ok(())
    }

    /// Returns what the backend's Python is, and asks one of its sandboxes if need be.
    pub(super) async fn python(&self) -> Result<&PythonInfo, RunError> {
        let find_out = async || {
            let mut python = match self.backend.capabilities().python {
                Some(known) => known(),
                None => {
                    let (output, _) =
                        self.run_own_script(DESCRIBE_PYTHON, &self.bare_grant()).await?;
                    serde_json::from_str(&output)
                        .map_err(BackendError::while_trying("ask the sandbox about its Python"))?
                }
            };
            // The names and versions become names of folders, so odd ones are left out.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.+!".contains(c);
            let named =
                python.installed.into_iter().map(|(name, version)| (normalise(&name), version));
            python.installed = named
                .filter(|(name, version)| {
                    name.chars().all(is_plain) && version.parse::<Version>().is_ok()
                })
                .collect();
            Ok::<_, RunError>(python)
        };
        self.settings.packages.python.get_or_try_init(|| Box::pin(find_out())).await
    }

    /// Returns the grant for a script of toolcell's own, which the user's limits must not stop.
    fn bare_grant(&self) -> RunGrant {
        let mut limits = Limits::default();
        limits.max_output_bytes = 1 << 20;
        RunGrant { limits, ..self.settings.grant.isolated() }
    }
}

fn not_allowed(requirement: &Requirement, installed: &BTreeMap<String, String>) -> String {
    let Requirement { name, text, .. } = requirement;
    let state = installed.get(name).map_or("is not installed".into(), |version| {
        format!("is installed only in version {version}")
    });
    format!(
        "the script needs {text}, which {state} and may not be downloaded; do without it, or ask \
         the user for --allow-package {name}"
    )
}
