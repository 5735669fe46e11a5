//! A way to apply a builder's method to values that may or may not have been given.

pub trait With: Sized {
    /// Calls `set` for each value, of which an `Option` has none or one, and a list any number.
    fn with<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }
}

impl<T> With for T {}
