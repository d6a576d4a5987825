//! Safe access to the results in a slot, for those who have the right to read them.

use super::loan::Loan;
use super::slots::Slots;
use crate::base::error::Result;
use crate::plan::{Branch, DevicePicture, Layout, OutputRegion, Totals};

impl Loan {
    pub(crate) fn layout(&self) -> &Layout {
        &self.slots.layout
    }

    /// Returns the regions of the branches whose results this loan includes.
    pub(crate) fn regions(&self) -> impl Iterator<Item = &OutputRegion> {
        let with_stages = self.layout().regions.iter().zip(1..);
        with_stages.filter(|&(_, stage)| self.covers(stage)).map(|(region, _)| region)
    }

    fn region(&self, name: &str) -> Option<&OutputRegion> {
        self.regions().find(|region| region.name == name)
    }

    /// Returns a branch's result in place, if the loan includes it and it is in host memory.
    pub(crate) fn host_result(&self, name: &str) -> Option<&[u8]> {
        let region = self.region(name)?;
        // SAFETY: that stage is done, the slot is not claimed again during the loan, and the slice
        // cannot outlive the loan.
        unsafe { self.slot().host_result(region) }
    }

    /// Returns the backend's address of a branch's result, if the loan includes it.
    pub(crate) fn address_of(&self, name: &str) -> Option<u64> {
        self.region(name).map(|region| self.slot().address_of(region))
    }

    pub(crate) fn device_picture(&self) -> DevicePicture {
        self.slot().device_picture(self.layout())
    }

    /// Copies a branch's result into `to`, which must have the result's length. Nothing is copied
    /// if the loan does not include that result.
    pub(crate) fn copy_result(&self, name: &str, to: &mut [u8]) -> Result<()> {
        let Some(region) = self.region(name) else { return Ok(()) };
        // SAFETY: that stage is done, and the slot is not claimed again during the loan.
        unsafe { self.slot().copy_result(region, to) }
    }
}

impl Slots {
    /// Returns the totals of `stats` for the frame published last. Only the frame thread may call it.
    pub(crate) fn newest_totals(&self) -> Option<Totals> {
        let slot = self.newest_slot()?;
        let region = self.layout.region_of(Branch::Stats)?;
        // SAFETY: the newest slot's work has ended, and it is not claimed while it is the newest.
        let result = unsafe { slot.host_result(region) }?;
        Some(bytemuck::pod_read_unaligned(&result[..size_of::<Totals>()]))
    }
}
