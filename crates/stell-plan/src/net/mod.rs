//! What the network policy is made of: hosts, rules about them, and credential routes.

mod address;
mod egress;
mod endpoint;
mod gateway;
mod route;
mod rule;

pub use egress::{Egress, Pass, Refusal};
pub use endpoint::{Endpoint, HostName, parse_port};
pub use gateway::{Door, FIRST_STAND_IN_ADDRESS, Gateway, Serves};
pub use route::{KeyedRoute, Route, Upstream, is_distinct, is_stand_in, replace_key, stand_in};
pub use rule::HostRule;
pub(crate) use rule::Hosts;
