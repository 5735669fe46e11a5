//! The values that are bound to a statement's parameters.

use std::borrow::Cow;
use std::sync::Arc;

use super::Result;

/// The type of a parameter. PostgreSQL needs it even for a null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The database infers the type from the statement.
    Unknown,
    Flag,
    Integer,
    Real,
    Text,
    Blob,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null(Kind),
    Flag(bool),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null(kind) => *kind,
            Self::Flag(_) => Kind::Flag,
            Self::Integer(_) => Kind::Integer,
            Self::Real(_) => Kind::Real,
            Self::Text(_) => Kind::Text,
            Self::Blob(_) => Kind::Blob,
        }
    }
}

/// A Rust value that can be one parameter.
pub trait ToSql {
    const KIND: Kind;

    fn to_sql(&self) -> Result<Value<'_>>;
}

/// All the parameters of a statement: a tuple, an array, a slice or a vector.
pub trait Params {
    fn values(&self) -> Result<Vec<Value<'_>>>;
}

macro_rules! scalars {
    ($variant:ident: $($type:ty),*) => {$(
        impl ToSql for $type {
            const KIND: Kind = Kind::$variant;

            fn to_sql(&self) -> Result<Value<'_>> {
                Ok(Value::from(*self))
            }
        }

        impl From<$type> for Value<'_> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalars!(Flag: bool);
scalars!(Integer: u8, u16, i32, u32, i64);
scalars!(Real: f32, f64);

macro_rules! sequences {
    ($variant:ident: $($type:ty),*) => {$(
        impl ToSql for $type {
            const KIND: Kind = Kind::$variant;

            fn to_sql(&self) -> Result<Value<'_>> {
                Ok(Value::$variant(Cow::Borrowed(&self[..])))
            }
        }
    )*};
}

sequences!(Text: str, String, Cow<'_, str>);
sequences!(Blob: [u8], Vec<u8>);

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

macro_rules! pointers {
    ($($type:ty),*) => {$(
        impl<T: ToSql + ?Sized> ToSql for $type {
            const KIND: Kind = T::KIND;

            fn to_sql(&self) -> Result<Value<'_>> {
                (**self).to_sql()
            }
        }
    )*};
}

pointers!(&T, Box<T>, Arc<T>);

impl<T: ToSql> ToSql for Option<T> {
    const KIND: Kind = T::KIND;

    fn to_sql(&self) -> Result<Value<'_>> {
        self.as_ref().map_or(Ok(Value::Null(T::KIND)), T::to_sql)
    }
}

impl ToSql for Value<'_> {
    const KIND: Kind = Kind::Unknown;

    fn to_sql(&self) -> Result<Value<'_>> {
        Ok(match self {
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Blob(bytes) => Value::Blob(Cow::Borrowed(bytes)),
            small => small.clone(),
        })
    }
}

impl<T: ToSql> Params for [T] {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        self.iter().map(T::to_sql).collect()
    }
}

impl<T: ToSql, const N: usize> Params for [T; N] {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        self[..].values()
    }
}

impl<T: ToSql> Params for Vec<T> {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        self[..].values()
    }
}

impl<P: Params + ?Sized> Params for &P {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        (**self).values()
    }
}

impl Params for () {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        Ok(Vec::new())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: ToSql, $($rest: ToSql),*> Params for ($first, $($rest),*) {
            #[allow(non_snake_case, reason = "each field is named after its type")]
            fn values(&self) -> Result<Vec<Value<'_>>> {
                let ($first, $($rest),*) = self;
                Ok(vec![$first.to_sql()?, $($rest.to_sql()?),*])
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
