//! The keys' part of a checkpoint. It can be most of a device's memory, so it is never copied on the way.
//!
//! Each instance is a MessagePack label, the length of its bytes, and those bytes.

use anyhow::{Context, Result};
use garoa_epl::{Instance, Program};

use super::{Keys, Trace, schedule};
use crate::wiring::Key;

const LENGTH: usize = size_of::<u64>();

impl Keys {
    pub fn save(&self, program: &Program, out: &mut Vec<u8>) -> Result<()> {
        let keys = self.states.iter().map(|(key, (instance, trace))| (Some((key, trace)), instance));
        for (label, instance) in keys.chain(self.template.iter().map(|template| (None, template))) {
            rmp_serde::encode::write_named(out, &label)?;
            out.extend([0; LENGTH]);
            let start = out.len();
            instance.save(program, out);
            let length = (out.len() - start) as u64;
            out[start - LENGTH..start].copy_from_slice(&length.to_le_bytes());
        }
        Ok(())
    }

    pub fn restore(program: &Program, mut rest: &[u8]) -> Result<Keys> {
        let mut keys = Keys::default();
        while !rest.is_empty() {
            let label: Option<(Key, Trace)> = rmp_serde::from_read(&mut rest)?;
            let split = rest.split_first_chunk().and_then(|(length, rest)| {
                rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
            });
            let bytes;
            (bytes, rest) = split.context("it is cut short")?;
            let instance = Instance::restore(program, bytes)?;
            match label {
                None => keys.template = Some(instance),
                Some((key, trace)) => {
                    schedule(&mut keys.due, key.clone(), &instance, &trace);
                    keys.bytes += instance.state_size();
                    keys.states.insert(key, (instance, trace));
                }
            }
        }
        Ok(keys)
    }
}
