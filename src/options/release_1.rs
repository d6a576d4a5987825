//! The paths under which release 1 exported the options, as `steadyframe::flags`.

pub use super::parse;
pub use super::support::file_behind;

pub mod source {
    pub use crate::options::{
        InputOptions as Input, SourceSettings as Own, SourceSpec as Spec,
        describe_setting_error as first_line, is_source_name as is_name,
    };
}

pub mod work {
    pub use crate::options::{Builder, RealTimeOptions as RealTime, WorkOptions as Work};
}
