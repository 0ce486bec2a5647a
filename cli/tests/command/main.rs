//! The `toroid` command, as a user runs it.

mod bench;
mod card;
mod endings;
mod habits;
mod hardship;
mod info;
mod map;
mod pinning;
mod run;
mod signals;
mod sim;
mod support;
mod trace;
