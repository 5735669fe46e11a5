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
    /// The engine would make each a writable folder without a limit.
    pub volumes: Vec<String>,
}

impl Image {
    pub async fn find(client: &Docker, options: &DockerOptions) -> Result<Self, BackendError> {
        let name = options.image.clone();
        // It becomes part of a URL.
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        if !name.chars().all(is_legal)
            || name.split('/').any(|part| matches!(part, "" | "." | ".."))
        {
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
            let report = |message: Option<&str>| options.progress.iter().for_each(|it| it(message));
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
        Ok(Self { name, volumes: inspected.config.and_then(|it| it.volumes).unwrap_or_default() })
    }
}

async fn pull(client: &Docker, name: &str, report: impl Fn(&str)) -> Result<(), Error> {
    // Without a tag the engine would pull every one.
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let tag = (!has_tag).then(|| "latest".into());
    let options = CreateImageOptions { from_image: Some(name.into()), tag, ..Default::default() };
    report(&format!("pulling {name}"));
    let (mut updates, mut layers) =
        (client.create_image(Some(options), None, None), HashMap::new());
    while let Some(update) = updates.try_next().await? {
        if let Some(detail) = update.progress_detail
            && update.status.as_deref() == Some("Downloading")
        {
            layers
                .insert(update.id, [detail.current, detail.total].map(|it| it.unwrap_or(0) as u64));
            let [done, total] = [0, 1].map(|at| ByteSize(layers.values().map(|it| it[at]).sum()));
            report(&format!("pulling {name}: {done} of {total}"));
        }
    }
    Ok(())
}
