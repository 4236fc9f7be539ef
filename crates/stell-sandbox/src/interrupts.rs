//! The signals that tell a series of runs to stop.

use std::cell::Cell;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use stell_base::{Context, Result};

use crate::sys::{SignalQueue, SignalSet};
use crate::{Outcome, Running};

/// While it lives, those signals end the running command's tree instead of this process.
pub struct Interrupts {
    signals: SignalQueue,
    mask_before: SignalSet,
    arrived: Cell<Option<i32>>,
}

impl Interrupts {
    /// Threads that are started later inherit the blocked signals; there must be no earlier one.
    pub fn take() -> Result<Self> {
        let set = SignalSet::of(&[Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT]);
        let signals = SignalQueue::new(&set).step("take over signals")?;
        Ok(Self { signals, mask_before: set.block(), arrived: Cell::new(None) })
    }

    /// The first that has arrived.
    pub fn arrived(&self) -> Option<i32> {
        while let Some(next) = self.signals.next() {
            self.arrived.set(self.arrived.get().or(Some(next.signal.as_raw())));
        }
        self.arrived.get()
    }

    /// Waits for the command to end, and kills its tree if one arrives.
    pub fn wait(&self, running: &mut Running) -> Outcome {
        while self.arrived().is_none() && running.try_wait().is_none() {
            let mut ready = [
                PollFd::new(&running.channel, PollFlags::IN),
                PollFd::new(&self.signals, PollFlags::IN),
            ];
            let _ = rustix::event::poll(&mut ready, None);
        }
        running.kill();
        running.wait()
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.arrived();
        self.mask_before.install();
    }
}
