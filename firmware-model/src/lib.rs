//! The card in software.
//!
//! It sees what a card would, register accesses and mapped memory, and knows nothing of the driver
//! or the API.

pub mod router;
