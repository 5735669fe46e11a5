//! The builder's settings for where events go.
