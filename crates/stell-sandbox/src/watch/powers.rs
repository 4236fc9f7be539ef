//! The supervisor may be root, and the command has no capabilities. The thread that acts for it
//! must have none either, though the journal needs them to keep other users' files.

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

use crate::sys::Result;

/// This thread's own capabilities, if it has any.
pub(super) struct Powers(Option<CapabilitySets>);

impl Powers {
    /// Sets them aside.
    pub(super) fn set_aside() -> Result<Self> {
        let own = capabilities(None)?;
        let powers = Self(Some(own).filter(|own| !own.effective.is_empty()));
        powers.lower()?;
        Ok(powers)
    }

    fn lower(&self) -> Result {
        let Some(own) = self.0 else { return Ok(()) };
        // Some hosts ask for this one to read the caller's memory. It opens no file.
        let effective = own.effective & CapabilitySet::SYS_PTRACE;
        set_capabilities(None, CapabilitySets { effective, ..own })
    }

    /// Has them back for as long as `act` takes.
    pub(super) fn during<T>(&self, act: impl FnOnce() -> T) -> T {
        let Some(own) = self.0 else { return act() };
        let _ = set_capabilities(None, own);
        let done = act();
        self.lower().expect("a thread can always give up capabilities");
        done
    }
}
