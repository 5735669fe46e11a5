//! Makes the volume that puts an overlay on the workspace.

use std::collections::HashMap;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{
    Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig, VolumeCreateRequest,
};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use toolcell_core::workspace::WORKSPACE_PATH;
use toolcell_native::Plan;

use crate::container::{LABEL, is_overdue, labels};
use crate::engine::Engine;

pub struct Overlay {
    /// The folder that holds the upper layer and the work folder.
    pub layer: String,
    options: HashMap<String, String>,
    /// The volume's name on Podman. On Docker the volume is anonymous, and is removed with its
    /// container. Podman ignores the options of an anonymous volume, so there a named one is made
    /// first and removed afterwards.
    name: Option<String>,
}

impl Overlay {
    pub async fn of(plan: &Plan, engine: &Engine) -> Result<Option<Self>, Error> {
        let (Some(source), Some(layer)) = (&plan.source, &plan.layer) else { return Ok(None) };
        let folders = format!("lowerdir={source},upperdir={layer}/upper,workdir={layer}/work");
        let flags = format!("{folders},userxattr,index=off,nosuid,nodev");
        let options = [("type", "overlay"), ("device", "overlay"), ("o", &flags)];
        let options = HashMap::from(options.map(|(name, value)| (name.into(), value.into())));
        let mut name = None;
        if engine.info.is_podman {
            let request = VolumeCreateRequest {
                driver: Some("local".into()),
                driver_opts: Some(options.clone()),
                labels: Some(labels()),
                ..VolumeCreateRequest::default()
            };
            name = Some(engine.client.create_volume(request).await?.name);
        }
        Ok(Some(Self { layer: layer.clone(), options, name }))
    }

    pub fn mount(&self) -> Mount {
        let driver_config = self.name.is_none().then(|| MountVolumeOptionsDriverConfig {
            name: Some("local".into()),
            options: Some(self.options.clone()),
        });
        Mount {
            typ: Some(MountType::VOLUME),
            source: self.name.clone(),
            target: Some(WORKSPACE_PATH.into()),
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(true),
                driver_config,
                ..MountVolumeOptions::default()
            }),
            ..Mount::default()
        }
    }

    pub async fn remove(&self, client: &Docker) {
        if let Some(name) = &self.name {
            remove_volume(client, name).await;
        }
    }
}

/// Tries to remove a volume. The engine refuses that while a container uses the volume.
async fn remove_volume(client: &Docker, name: &str) {
    client.remove_volume(name, None::<RemoveVolumeOptions>).await.ok();
}

/// Removes the volumes that killed hosts left on Podman. They hold no data.
pub async fn reap(client: &Docker) {
    let filters = Some([("label".to_owned(), vec![LABEL.to_owned()])].into());
    let listed = client.list_volumes(Some(ListVolumesOptions { filters })).await;
    for volume in listed.ok().and_then(|listed| listed.volumes).unwrap_or_default() {
        if is_overdue(&volume.labels) {
            remove_volume(client, &volume.name).await;
        }
    }
}
