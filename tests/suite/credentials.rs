//! Credentials stay unreadable under any name, and whenever they appear.
