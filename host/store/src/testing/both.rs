//! Runs one test on both databases.

/// Makes two tests of each function that takes a `&Place`. The one on PostgreSQL is ignored unless
/// it is asked for, and then fails without the server of `tests/rigs/postgres`.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_sqlite() {
                super::$test(&$crate::testing::Place::sqlite());
            }

            #[cfg(feature = "postgres")]
            #[test]
            #[ignore = "needs tests/rigs/postgres"]
            fn on_postgres() {
                super::$test(&$crate::testing::Place::postgres());
            }
        }
    )*};
}
pub(crate) use on_both_databases;
