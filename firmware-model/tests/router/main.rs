//! The router alone, with numbers for packets.

mod faults;
mod lockstep;
mod routes;
mod switch;
mod traffic;
