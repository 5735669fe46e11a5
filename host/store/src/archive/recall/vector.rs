//! An embedding, with one byte for each dimension.
//!
//! A search reads every stored vector, so its time goes with their size. Rounding to bytes makes
//! them a quarter of the size, and moves a cosine by about a thousandth.

/// The sum of this many products of two bytes still fits in an `i32`.
const MAX_DIMENSIONS: usize = 65_536;

/// The bytes are as they are stored: the length as an `f32`, and then the dimensions.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector(pub(super) Vec<u8>);

impl Vector {
    /// Returns `None` if the values have no direction, are not finite, or are too many.
    pub fn new(values: &[f32]) -> Option<Self> {
        let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let is_finite = values.iter().all(|value| value.is_finite());
        if !is_finite || largest == 0.0 || values.len() > MAX_DIMENSIONS {
            return None;
        }
        let rounded = values.iter().map(|value| (value / largest * 127.0).round() as i8);
        let rounded = Vec::from_iter(rounded.map(i8::cast_unsigned));
        let length = (dot(&rounded, &rounded) as f32).sqrt();
        Some(Self([&length.to_le_bytes()[..], &rounded].concat()))
    }

    /// Returns `None` if the two differ in their number of dimensions.
    pub fn cosine(&self, other: &Self) -> Option<f32> {
        self.cosine_with_stored(&other.0)
    }

    pub(super) fn cosine_with_stored(&self, stored: &[u8]) -> Option<f32> {
        let (own_length, own) = self.0.split_first_chunk()?;
        let (other_length, other) = stored.split_first_chunk()?;
        let lengths = f32::from_le_bytes(*own_length) * f32::from_le_bytes(*other_length);
        (own.len() == other.len()).then(|| dot(own, other) as f32 / lengths)
    }
}

fn dot(a: &[u8], b: &[u8]) -> i32 {
    let product = |(a, b): (&u8, &u8)| i32::from(a.cast_signed()) * i32::from(b.cast_signed());
    a.iter().zip(b).map(product).sum()
}
