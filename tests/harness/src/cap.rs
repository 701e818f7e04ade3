//! Caps a process's CPU without root, by stopping and continuing it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Process, Signal};

/// Dropping it lifts the cap.
pub struct Cap(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Cap {
    /// Lets the process run for this share of each period. A long period also delays all that it does.
    pub fn on(process: Process, share: f64, period: Duration) -> Cap {
        let (lift, lifted) = mpsc::channel();
        let holds =
            move |share: f64| lifted.recv_timeout(period.mul_f64(share)) == Err(RecvTimeoutError::Timeout);
        let thread = thread::spawn(move || {
            while process.is_alive() {
                process.signal(Signal::STOP);
                let has_held = holds(1.0 - share);
                process.signal(Signal::CONT);
                if !has_held || !holds(share) {
                    break;
                }
            }
        });
        Cap(Some((lift, thread)))
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        if let Some((lift, thread)) = self.0.take() {
            drop(lift);
            thread.join().ok();
        }
    }
}
