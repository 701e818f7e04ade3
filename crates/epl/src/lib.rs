//! The EPL engine.
