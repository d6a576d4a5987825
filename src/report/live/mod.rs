//! The data of the live page. `recent` keeps a source's last minute and its latest incidents, and
//! `state` puts them into words and numbers for the page's script. `health` does that for the ROS node.

mod health;
mod recent;
mod state;
mod window;

pub(crate) use health::{Health, Present};
pub(crate) use recent::Recent;
pub(crate) use state::{LiveSource, SourceStatus, StatusKind};
