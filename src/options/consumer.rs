//! The options that govern how a consumer gets its results.

use super::builder::Builder;
use crate::Pipeline;

/// What a consumer and any readers get of the picture.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Picture {
    Rgb,
    None,
}

/// Options for a program that takes the results itself. The command has no such consumer, so it
/// does not accept them.
#[derive(clap::Args)]
pub struct ConsumerOptions {
    /// How many frames the consumer may hold at once
    #[arg(long, value_name = "N")]
    pub max_loans: Option<usize>,
    /// Keep every frame's results until they are taken, rather than only the newest
    #[arg(long)]
    keep_all: bool,
    /// Offer the results of these branches as soon as they are done
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    early: Vec<String>,
    /// Notify the consumer of a frame that has no results at its deadline
    #[arg(long)]
    tell_overdue: bool,
    /// Write only as much of the picture as the branches need; its addresses are then null
    #[arg(long)]
    omit_picture: bool,
    /// Write the picture only while the consumer asks for it. This is only for the ROS node
    #[arg(long, hide = true)]
    pictures_on_request: bool,
    /// Take the frames' deadline if there is no end-to-end one. This is only for the ROS node
    #[arg(long, hide = true)]
    measure_every_loan: bool,
}

impl ConsumerOptions {
    pub(super) fn apply(&self, mut pipeline: Pipeline, picture: Option<Picture>) -> Pipeline {
        if self.pictures_on_request && !self.omit_picture && picture != Some(Picture::None) {
            pipeline = pipeline.pictures_on_request();
        }
        for branch in &self.early {
            pipeline = pipeline.early(branch);
        }
        if self.keep_all {
            pipeline = pipeline.keep(..);
        }
        pipeline
            .with(self.max_loans, Pipeline::max_loans)
            .measure_every_loan(self.measure_every_loan)
            .tell_overdue(self.tell_overdue)
            .omit_picture(self.omit_picture || self.pictures_on_request)
    }
}
