//! The ledger, through the interface that stell uses.

mod power_cut;
mod scratch;
mod tampering;
