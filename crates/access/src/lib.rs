//! Who may do what. There is no I/O here.
//!
//! A deployment's [`Authority`] enrols each [`Caller`]. Admins and nodes get a certificate, which is of no use to those
//! whom they show it to. Publishers and subscribers get a token, which any client can send.

mod authority;
mod caller;
mod frame;
mod greeting;
mod jetstream;
mod rules;
mod screen;
mod signing;

pub use authority::{Authority, Enrolment, Trust};
pub use caller::{Caller, Keys, Revoked, Role, key_hash};
pub use frame::{MAX_LINE_BYTES, Violation};
pub use greeting::Greeting;
pub use rules::{Rules, Side};
pub use signing::{PublicKey, SigningKey, secret};

#[cfg(test)]
mod tests;
