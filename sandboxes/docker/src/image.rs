//! Finds the sandbox's image on the engine, and pulls it if it is missing.

use std::collections::HashMap;

use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::CreateImageOptions;
use bytesize::ByteSize;
use futures::TryStreamExt;
use toolcell_core::BackendError;

use crate::DockerOptions;

pub struct Image {
    pub name: String,
    /// The volumes that the image declares. Unless they are covered, the engine makes each a
    /// writable folder without a size limit.
    pub volumes: Vec<String>,
}

impl Image {
    pub async fn find(client: &Docker, options: &DockerOptions) -> Result<Self, BackendError> {
        let name = options.image.clone();
        if !is_valid_name(&name) {
            return Err(BackendError::Refused(format!("{name:?} is not the name of an image")));
        }
        let mut inspected = client.inspect_image(&name).await;
        if let Err(Error::DockerResponseServerError { status_code: 404, .. }) = inspected {
            if !options.may_pull {
                return Err(BackendError::Refused(format!(
                    "the engine answers, but has no image {name} yet; the first run pulls it, or \
                     name another with --image"
                )));
            }
            let report = |message: Option<&str>| {
                if let Some(progress) = &options.progress {
                    progress(message);
                }
            };
            let pulled = pull(client, &name, |message| report(Some(message))).await;
            report(None);
            pulled.map_err(|error| {
                BackendError::Refused(format!(
                    "cannot pull {name}: {error}; fetch it with `docker pull`, or name another \
                     with --image"
                ))
            })?;
            inspected = client.inspect_image(&name).await;
        }
        let inspected = inspected.map_err(BackendError::while_trying(format!("inspect {name}")))?;
        Ok(Self {
            name,
            volumes: inspected.config.and_then(|config| config.volumes).unwrap_or_default(),
        })
    }
}

/// The name becomes part of a URL, so it must not be able to lead to another endpoint.
fn is_valid_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    name.chars().all(is_legal) && !name.split('/').any(|part| matches!(part, "" | "." | ".."))
}

fn has_tag(name: &str) -> bool {
    name.rsplit('/').next().is_some_and(|last| last.contains(':'))
}

async fn pull(client: &Docker, name: &str, report: impl Fn(&str)) -> Result<(), Error> {
    // Without a tag, the engine would pull every tag of the image.
    let tag = (!has_tag(name)).then(|| "latest".into());
    let options = CreateImageOptions { from_image: Some(name.into()), tag, ..Default::default() };
    report(&format!("pulling {name}"));
    let mut updates = client.create_image(Some(options), None, None);
    let mut layers = HashMap::new();
    while let Some(update) = updates.try_next().await? {
        if let Some(detail) = update.progress_detail
            && update.status.as_deref() == Some("Downloading")
        {
            layers.insert(update.id, detail);
            let done =
                ByteSize(layers.values().map(|layer| layer.current.unwrap_or(0) as u64).sum());
            let total =
                ByteSize(layers.values().map(|layer| layer.total.unwrap_or(0) as u64).sum());
            report(&format!("pulling {name}: {done} of {total}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_change_the_url_is_refused() {
        for name in ["python", "python:3.13-slim", "registry:5000/team/tools@sha256:0a1b"] {
            assert!(is_valid_name(name), "{name}");
        }
        for name in ["", "/python", "a//b", "a/../b", "python?all=1", "python#x", "my image"] {
            assert!(!is_valid_name(name), "{name}");
        }
    }

    #[test]
    fn the_port_of_a_registry_is_not_a_tag() {
        assert!(!has_tag("python"));
        assert!(!has_tag("registry:5000/tools"));
        assert!(has_tag("registry:5000/tools:1"));
        assert!(has_tag("tools@sha256:0a1b"));
    }
}
