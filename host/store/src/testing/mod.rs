//! Gives tests a home in either database.

mod both;

use tempfile::TempDir;

pub(crate) use self::both::on_both_databases;
use crate::sql::Storage;

/// An empty home that lasts for one test.
pub struct Place {
    pub home: TempDir,
    #[cfg(feature = "postgres")]
    pub url: Option<String>,
}

impl Place {
    pub fn sqlite() -> Self {
        Self {
            home: tempfile::tempdir().unwrap(),
            #[cfg(feature = "postgres")]
            url: None,
        }
    }

    /// Returns the home's storage as one more process would have it, with a lease of its own.
    pub fn storage(&self) -> Storage {
        #[cfg(feature = "postgres")]
        if let Some(url) = &self.url {
            return self.storage_at(url, std::time::Duration::from_secs(30));
        }
        Storage::new(self.home.path().join("state"))
    }
}

#[cfg(feature = "postgres")]
impl Place {
    pub fn postgres() -> Self {
        let server =
            std::env::var("TOOLCELL_TEST_POSTGRES").expect("run under tests/rigs/postgres");
        let url = format!("{server}?schema=test_{:x}", rand::random::<u64>());
        Self { url: Some(url), ..Self::sqlite() }
    }

    pub fn storage_at(&self, url: &str, lease: std::time::Duration) -> Storage {
        let node = crate::sql::postgres::Node::new(&url.parse().unwrap(), lease);
        Storage::new(self.home.path().join("state")).on_node(node)
    }

    /// Makes a lease run out, as if its node had been stopped for that long.
    pub fn end_lease(&self, host: &crate::sql::Host) {
        let database = self.storage().open(&crate::database::JOURNAL).unwrap();
        let sql = "UPDATE node_leases SET expires_at = now() WHERE name = ?";
        assert_eq!(database.run(sql, [&host.name]).unwrap(), 1);
    }
}
