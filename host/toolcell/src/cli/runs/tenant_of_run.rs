//! Finds the tenant that has a run, so that the command in a hint works without `--tenant`.

use toolcell_runtime::journal::{Journal, JournalError};
use toolcell_store::{Retention, Store};

use crate::cli::printing::tell;
use crate::{Config, Error};

/// Returns the settings of the tenant that has `run`, if the command names no tenant and the default
/// one lacks that run. Only a whole id is followed, since a part of one may fit a run that was not
/// meant. For a part, the error names the tenant.
pub async fn config_for(
    store: &Store,
    run: &str,
    config: &Config,
) -> Result<Option<Config>, Error> {
    if config.options.tenant.is_some() {
        return Ok(None);
    }
    let Err(missing @ JournalError::NotFound(_)) = store.find(run).await else { return Ok(None) };
    for name in config.other_tenants()? {
        let store = Store::new(config.storage()?.of_tenant(&name), Retention::default());
        let Ok(run_id) = store.find(run).await else { continue };
        if run_id != run.trim() {
            return Err(Error::invalid(format!(
                "{missing}. The tenant {name} has such a run; add --tenant {name}"
            )));
        }
        tell(&format!("this is a run of the tenant {name}"));
        let mut flags = config.typed_flags.clone();
        flags.insert("tenant".into(), vec![name.into()]);
        return Config::of_command(flags).map(Some);
    }
    Ok(None)
}
