//! Follows one thread of a watched program, and picks out its calls and gaps that were slow.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::reader::{Call, Event, Reader};
use super::ring::SLOW;
use super::usual::{Key, Usual};
use super::{FrameMark, proc};
use crate::base::time::Nanos;
use crate::base::usage::Usage;
use crate::diagnose::{CallKind, Stall};
use crate::timing::{CallInfo, Distribution, Interval};

const LAST_CALLS: usize = 8;
const LONG_CALLS: usize = 64;
const LONGEST_KERNEL_NAME: usize = 120;
const NOT_READY: u32 = 600;
/// Their errors are answers.
const QUESTIONS: [&str; 4] = ["Attribute", "GetProcAddress", "GetGlobal", "cuCtxGet"];
/// A frame's edges bound a gap as calls do. No function's name has such an offset.
const FRAME_START: Key = (u32::MAX, 0, 0);
const FRAME_END: Key = (u32::MAX, 1, 0);

/// What a thread has to tell its process, in order.
pub(super) enum Sighting {
    /// With the host address of a copy.
    Slow(Box<Stall>, u64),
    Frame(Interval),
    Error(Box<CallInfo>),
    Registered(u64, u64),
    Lost(u64),
}

struct Function {
    name: String,
    kind: CallKind,
    times: Distribution,
}

pub(super) struct Thread {
    reader: Reader,
    pub(super) id: u32,
    name: String,
    functions: HashMap<u32, Function>,
    /// Whether each function and kernel marks a frame.
    marks: HashMap<(u32, u32), bool>,
    usual: Usual,
    totals: Option<Usage>,
    /// Of the next call's gap, and of that call.
    usages: [Usage; 2],
    /// What the gap in progress began with, and when.
    previous: Option<(Key, Nanos)>,
    /// The last launch, unless this thread has waited since.
    pub(super) unawaited: Option<Call>,
    last: VecDeque<Call>,
    long: VecDeque<Call>,
    pub(super) current: Option<Call>,
    /// The start of the call that was last called a hang.
    pub(super) hang_told: Nanos,
    frame_began_at: Option<Nanos>,
    has_erred: bool,
    pub(super) has_ended: bool,
}

impl Thread {
    pub(super) fn new(reader: Reader) -> Self {
        let process_id = reader.ring().process_id.load(Relaxed);
        let id = reader.ring().thread_id.load(Relaxed);
        let (functions, marks, usual, usages, last, long) = Default::default();
        let name = proc::name(process_id, id).unwrap_or("?".into());
        Self {
            reader,
            id,
            name,
            functions,
            marks,
            usual,
            totals: None,
            usages,
            previous: None,
            unawaited: None,
            last,
            long,
            current: None,
            hang_told: 0,
            frame_began_at: None,
            has_erred: false,
            has_ended: false,
        }
    }

    /// Without the suffix of its version.
    fn function_name(&self, call: &Call) -> String {
        self.reader
            .name(call.function)
            .unwrap_or("?".into())
            .split('_')
            .next()
            .unwrap_or_default()
            .into()
    }

    fn kernel_name(&self, call: &Call) -> Option<String> {
        let name = self.reader.name(call.kernel)?;
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let plain = cpp_demangle::Symbol::new(&name)
            .ok()
            .and_then(|symbol| symbol.demangle_with_options(&options).ok());
        Some(plain.as_ref().unwrap_or(&name).chars().take(LONGEST_KERNEL_NAME).collect())
    }

    pub(super) fn describe(&self, call: &Call, now: Nanos) -> CallInfo {
        let function = self.function_name(call);
        let kernel = self.kernel_name(call);
        CallInfo {
            span: kernel
                .as_ref()
                .map_or(function.clone(), |kernel| format!("{function}({kernel})")),
            thread_id: self.id,
            thread: self.name.clone(),
            kernel,
            bytes: (call.bytes > 0).then_some(call.bytes.min(1 << 58)),
            memory: None,
            memory_path: None,
            library: self
                .reader
                .name(call.library)
                .and_then(|path| path.rsplit('/').next().map(String::from)),
            start: call.start,
            took: call.end.unwrap_or(now).saturating_sub(call.start),
            has_returned: call.end.is_some(),
            result: call.result,
        }
    }

    fn key(&self, call: &Call, kind: CallKind) -> Key {
        let kernel =
            self.unawaited.filter(|_| kind.can_wait()).map_or(call.kernel, |launch| launch.kernel);
        (call.function, kernel, call.bytes.checked_ilog2().unwrap_or(0))
    }

    /// The call in progress, as far as it has come.
    pub(super) fn stuck(&self, now: Nanos) -> Option<(Stall, u64)> {
        let call = self.current.as_ref()?;
        let kind = CallKind::of(&self.function_name(call));
        Some((
            self.stall(call, kind, self.usual.of(self.key(call, kind), None), now),
            call.host_address(),
        ))
    }

    fn stall(&self, call: &Call, kind: CallKind, usual: Option<Nanos>, now: Nanos) -> Stall {
        let outstanding = self.unawaited.map(|launch| self.describe(&launch, now).span);
        Stall {
            call: self.describe(call, now),
            is_hang: call.end.is_none() || call.start == self.hang_told,
            kind,
            usual,
            usage: self.usages[1],
            outstanding,
            ..Stall::default()
        }
    }

    /// Its longest call within that time, and a copy's address.
    pub(super) fn inside_during(
        &self,
        during: Interval,
        now: Nanos,
    ) -> Option<(Nanos, CallInfo, u64)> {
        let overlap = |call: &&Call| {
            Interval { start: call.start, end: call.end.unwrap_or(now) }.overlap(&during)
        };
        let call = self
            .current
            .iter()
            .chain(&self.long)
            .max_by_key(overlap)
            .filter(|call| overlap(call) > 0)?;
        Some((overlap(&call), self.describe(call, now), call.host_address()))
    }

    pub(super) fn last_calls(&self, now: Nanos) -> Vec<CallInfo> {
        self.last.iter().chain(&self.current).map(|call| self.describe(call, now)).collect()
    }

    pub(super) fn into_times(self) -> impl Iterator<Item = (String, Distribution)> {
        self.functions.into_values().map(|function| (function.name, function.times))
    }

    pub(super) fn follow(&mut self, mark: Option<&FrameMark>, sightings: &mut Vec<Sighting>) {
        // These first: a call that has left the one is then among the records.
        (self.has_ended, self.current) =
            (self.reader.ring().has_ended.load(Acquire) != 0, self.reader.current());
        let mut events = Vec::new();
        self.reader.drain(&mut events);
        for event in events {
            match event {
                Event::Call(call) => self.note(call, mark, sightings),
                Event::Counters { totals, is_after } => {
                    self.usages[usize::from(is_after)] = self
                        .totals
                        .replace(totals)
                        .map(|before| totals.since(before))
                        .unwrap_or_default()
                }
                Event::Range { at, begins } => self.note_range(at, begins, sightings),
                Event::Lost(count) => {
                    self.totals = None;
                    self.previous = None;
                    self.frame_began_at = None;
                    sightings.push(Sighting::Lost(count));
                }
            }
        }
        self.current
            .take_if(|current| self.last.back().is_some_and(|last| last.start >= current.start));
    }

    /// Ends the gap before `next`, and begins the one after it. Returns the former if it was slow.
    fn end_gap(
        &mut self,
        next: Key,
        during: Interval,
        name: impl FnOnce(&Self) -> CallInfo,
    ) -> Option<Sighting> {
        let (after, start) = self.previous.replace((next, during.end))?;
        let took = during.start.saturating_sub(start);
        let usual = self.usual.learn(next, Some(after), took)?;
        let CallInfo { span, kernel, .. } = name(self);
        let call = CallInfo {
            span: format!("before {span}"),
            thread_id: self.id,
            thread: self.name.clone(),
            kernel,
            start,
            took,
            has_returned: true,
            ..CallInfo::default()
        };
        let stall = Stall { call, usual, usage: self.usages[0], ..Stall::default() };
        Some(Sighting::Slow(stall.into(), 0))
    }

    fn note_range(&mut self, at: Nanos, begins: bool, sightings: &mut Vec<Sighting>) {
        let (edge, span) = match begins {
            true => (FRAME_START, "the frame's start"),
            false => (FRAME_END, "the frame's end"),
        };
        let name = |_: &Self| CallInfo { span: span.into(), ..CallInfo::default() };
        sightings.extend(self.end_gap(edge, Interval { start: at, end: at }, name));
        self.usages = Default::default();
        match begins {
            true => self.frame_began_at = Some(at),
            false => sightings.extend(
                self.frame_began_at
                    .take()
                    .map(|start| Sighting::Frame(Interval { start, end: at })),
            ),
        }
    }

    fn note(&mut self, call: Call, mark: Option<&FrameMark>, sightings: &mut Vec<Sighting>) {
        if !self.functions.contains_key(&call.function) {
            let name = self.function_name(&call);
            self.functions.insert(
                call.function,
                Function { kind: CallKind::of(&name), name, times: Distribution::default() },
            );
        }
        let end = call.end.unwrap_or(call.start);
        let kind = self.functions[&call.function].kind;
        let key = self.key(&call, kind);
        let took = end - call.start;
        let during = Interval { start: call.start, end };
        sightings.extend(self.end_gap(key, during, |thread| thread.describe(&call, end)));
        if let Some(usual) = self.usual.learn(key, None, took) {
            sightings.push(Sighting::Slow(
                self.stall(&call, kind, usual, end).into(),
                call.host_address(),
            ));
        }
        self.usages = Default::default();
        self.note_effects(call, kind, sightings);
        if let Some(FrameMark::Call(wanted)) = mark {
            let is_mark =
                self.marks.get(&(call.function, call.kernel)).copied().unwrap_or_else(|| {
                    self.function_name(&call) == *wanted
                        || self.kernel_name(&call).is_some_and(|name| name == *wanted)
                });
            self.marks.insert((call.function, call.kernel), is_mark);
            sightings.extend(
                is_mark
                    .then(|| self.frame_began_at.replace(end))
                    .flatten()
                    .map(|start| Sighting::Frame(Interval { start, end })),
            );
        }
        self.functions.entry(call.function).and_modify(|function| function.times.add(took));
        for (calls, most) in [(&mut self.last, LAST_CALLS)]
            .into_iter()
            .chain((took >= SLOW).then_some((&mut self.long, LONG_CALLS)))
        {
            calls.drain(..usize::from(calls.len() == most));
            calls.push_back(call);
        }
    }

    fn note_effects(&mut self, call: Call, kind: CallKind, sightings: &mut Vec<Sighting>) {
        let name = self.functions[&call.function].name.as_str();
        if ![0, NOT_READY].contains(&call.result)
            && !self.has_erred
            && !QUESTIONS.iter().any(|part| name.contains(part))
        {
            self.has_erred = true;
            sightings.push(Sighting::Error(self.describe(&call, 0).into()));
        }
        match (kind, name) {
            _ if call.result != 0 => {}
            (CallKind::Launch, _) => self.unawaited = Some(call),
            (CallKind::Synchronize, _) | (_, "cuMemcpyDtoH" | "cuStreamQuery") => {
                self.unawaited = None
            }
            (_, "cuMemHostRegister" | "cuMemHostUnregister") => {
                sightings.push(Sighting::Registered(call.address, call.bytes))
            }
            _ => {}
        }
    }
}
