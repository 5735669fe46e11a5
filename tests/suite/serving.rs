//! One client cannot stop the server for the others.
