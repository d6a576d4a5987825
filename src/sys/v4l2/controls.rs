//! Listing, reading and setting a device's controls. Only those that hold one number are covered.

use std::io;

use v4l::v4l_sys as abi;
use v4l::v4l2::vidioc;

use super::device::{Device, decode_name};
use super::node::Request;

/// Bounds on what is asked of a driver, whose lists cannot be trusted to end.
const MAX_CONTROLS: usize = 1024;
const MAX_MENU_INDEX: i64 = 64;

/// A control's description, and its value when it was queried.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ControlInfo {
    pub(crate) id: u32,
    /// The name as `v4l2-ctl` writes it, such as `exposure_time_absolute`.
    pub(crate) name: String,
    pub(crate) min: i64,
    pub(crate) max: i64,
    pub(crate) step: u64,
    pub(crate) default: i64,
    /// `None` for a button, and for a control that cannot be read at the moment.
    pub(crate) value: Option<i64>,
    /// The value and the label of each entry, if the control is a menu.
    pub(crate) menu: Vec<(i64, String)>,
    /// Another control, such as automatic exposure, overrides this one.
    pub(crate) is_inactive: bool,
    is_64_bit: bool,
}

impl ControlInfo {
    /// Compares names without regard to case and punctuation.
    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.name == normalize_name(name)
    }

    /// Returns the value of the menu entry with this label, whatever its case and punctuation.
    pub(crate) fn menu_value(&self, label: &str) -> Option<i64> {
        let label = normalize_name(label);
        let (value, _) = self.menu.iter().find(|(_, entry)| normalize_name(entry) == label)?;
        Some(*value)
    }
}

/// Turns `Exposure Time, Absolute` into `exposure_time_absolute`.
fn normalize_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_ascii_lowercase()
}

fn holds_one_number(query: &abi::v4l2_query_ext_ctrl) -> bool {
    query.flags & (abi::V4L2_CTRL_FLAG_DISABLED | abi::V4L2_CTRL_FLAG_HAS_PAYLOAD) == 0
        && query.type_ != abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_CTRL_CLASS
}

impl Device {
    /// Returns all controls, with their present ranges and values.
    pub(crate) fn controls(&self) -> Vec<ControlInfo> {
        self.query_controls().map(|query| self.read_control(&query)).collect()
    }

    /// Returns one control as it stands. Setting a format or another control can change its range.
    pub(crate) fn control(&self, id: u32) -> Option<ControlInfo> {
        let query = self.query_controls().find(|query| query.id == id)?;
        Some(self.read_control(&query))
    }

    /// Sets a control, and returns the value that the driver took.
    pub(crate) fn set_control(&self, control: &ControlInfo, value: i64) -> io::Result<i64> {
        self.control_ioctl(vidioc::VIDIOC_S_EXT_CTRLS, control, value)
    }

    /// Iterates over the driver's descriptions of its controls, without reading any value.
    fn query_controls(&self) -> impl Iterator<Item = abi::v4l2_query_ext_ctrl> {
        let query_next = |previous_id: u32| {
            let fill = |query: &mut abi::v4l2_query_ext_ctrl| {
                query.id = previous_id | abi::V4L2_CTRL_FLAG_NEXT_CTRL;
            };
            // SAFETY: the request takes this struct, which has no pointers.
            unsafe { self.ioctl(vidioc::VIDIOC_QUERY_EXT_CTRL, fill) }.ok()
        };
        std::iter::successors(query_next(0), move |previous| query_next(previous.id))
            .take(MAX_CONTROLS)
            .filter(holds_one_number)
    }

    /// Completes the driver's description of a control with its menu and its value.
    fn read_control(&self, query: &abi::v4l2_query_ext_ctrl) -> ControlInfo {
        let mut control = ControlInfo {
            id: query.id,
            name: normalize_name(&decode_name(bytemuck::cast_slice(&query.name))),
            min: query.minimum,
            max: query.maximum,
            step: query.step,
            default: query.default_value,
            value: None,
            menu: self.read_menu(query),
            is_inactive: query.flags & abi::V4L2_CTRL_FLAG_INACTIVE != 0,
            is_64_bit: query.type_ == abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER64,
        };
        control.value = self.control_ioctl(vidioc::VIDIOC_G_EXT_CTRLS, &control, 0).ok();
        control
    }

    fn read_menu(&self, query: &abi::v4l2_query_ext_ctrl) -> Vec<(i64, String)> {
        let has_names = match query.type_ {
            abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_MENU => true,
            abi::v4l2_ctrl_type_V4L2_CTRL_TYPE_INTEGER_MENU => false,
            _ => return Vec::new(),
        };
        let read_entry = |index: i64| {
            let fill = |entry: &mut abi::v4l2_querymenu| {
                entry.id = query.id;
                entry.index = index as u32;
            };
            // SAFETY: the request takes this struct, which has no pointers. Its union is read as
            // the control's type says.
            let label = unsafe {
                let item = self.ioctl(vidioc::VIDIOC_QUERYMENU, fill).ok()?.__bindgen_anon_1;
                // The braces copy a field out of the packed struct.
                if has_names { decode_name(&{ item.name }) } else { { item.value }.to_string() }
            };
            Some((index, label))
        };
        // A menu can have holes, so an index that the driver refuses does not end it.
        (query.minimum..=query.maximum.min(MAX_MENU_INDEX)).filter_map(read_entry).collect()
    }

    /// Makes `VIDIOC_G_EXT_CTRLS` or `VIDIOC_S_EXT_CTRLS` for one control, and returns its value.
    fn control_ioctl(
        &self,
        request: Request,
        control: &ControlInfo,
        value: i64,
    ) -> io::Result<i64> {
        // SAFETY: both requests take this struct. Its list of one entry outlives the call, and the
        // entry's union holds a number of the control's width.
        unsafe {
            let mut entry: abi::v4l2_ext_control = std::mem::zeroed();
            entry.id = control.id;
            if control.is_64_bit {
                entry.__bindgen_anon_1.value64 = value;
            } else {
                entry.__bindgen_anon_1.value = value as i32;
            }
            self.ioctl(request, |list: &mut abi::v4l2_ext_controls| {
                list.count = 1;
                list.controls = &raw mut entry;
            })?;
            if control.is_64_bit {
                Ok(entry.__bindgen_anon_1.value64)
            } else {
                Ok(entry.__bindgen_anon_1.value.into())
            }
        }
    }
}
