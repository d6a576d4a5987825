//! A parser for `/proc/PID/stat`.

/// The one line of that file, split at the end of the thread's name.
pub(crate) struct Stat<'a> {
    pub(crate) name: &'a str,
    after_name: &'a str,
}

impl<'a> Stat<'a> {
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        let (_, after_id) = line.split_once('(')?;
        // The name may itself contain spaces and parentheses, so the last one ends it.
        let (name, after_name) = after_id.rsplit_once(") ")?;
        Some(Self { name, after_name })
    }

    /// Returns the field that has this `number` in proc(5). The first after the name is 3.
    pub(crate) fn field(&self, number: usize) -> Option<&'a str> {
        self.after_name.split_whitespace().nth(number - 3)
    }
}
