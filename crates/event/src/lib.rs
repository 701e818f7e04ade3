//! Typed events and their encodings.
