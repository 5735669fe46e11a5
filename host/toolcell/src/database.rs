//! Which database holds a home's state.

use std::time::Duration;

use toolcell_runtime::Secrets;
#[cfg(feature = "postgres")]
use toolcell_store::DatabaseUrl;
use toolcell_store::Storage;

#[cfg(feature = "postgres")]
pub const DEFAULT_LEASE: Duration = Duration::from_secs(30);
const LEASES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

#[derive(Clone, Default)]
pub enum Database {
    #[default]
    Sqlite,
    #[cfg(feature = "postgres")]
    Postgres(Box<DatabaseUrl>),
}

pub fn check_lease(lease: Duration) -> Result<Duration, String> {
    LEASES.contains(&lease).then_some(lease).ok_or_else(|| "expected a time from 1s to 1h".into())
}

#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
impl Database {
    /// Reads a URL, of which the error shows nothing. An empty one stands for SQLite.
    pub fn parse(url: &str) -> Result<Self, String> {
        match url.trim() {
            "" => Ok(Self::Sqlite),
            #[cfg(feature = "postgres")]
            url => match url.parse::<DatabaseUrl>() {
                Ok(url) => {
                    Ok(Self::Postgres(url.or_password(std::env::var("PGPASSWORD").ok()).into()))
                }
                Err(error) => Err(error.to_string()),
            },
            #[cfg(not(feature = "postgres"))]
            _ => Err(crate::Error::missing_feature("PostgreSQL client", "postgres").to_string()),
        }
    }

    /// Moves a storage to this database.
    pub fn apply(&self, storage: Storage, lease: Option<Duration>) -> Storage {
        match self {
            Self::Sqlite => storage.without_database(),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => storage.with_database(url, lease.unwrap_or(DEFAULT_LEASE)),
        }
    }

    pub fn mask_password(&self, secrets: &mut Secrets) {
        #[cfg(feature = "postgres")]
        if let Self::Postgres(url) = self
            && let Some(password) = url.password().filter(|password| !password.is_empty())
        {
            // A short password may be an everyday word, so it is masked only within a URL.
            const NAME: &str = "DATABASE_PASSWORD";
            let is_telling = toolcell_runtime::looks_secret(NAME, &password);
            secrets.add(NAME, &if is_telling { password } else { format!(":{password}@") });
        }
    }
}
