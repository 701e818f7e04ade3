//! A [`Bus`] is only a connection. All that is done with one belongs to a type with a single job.

use crate::{Bus, Catalog, Control, LateBacklog, Members, NodeTime, Records, Store, Stream};

impl Bus {
    pub fn store(&self) -> Store<'_> {
        Store { bus: self }
    }

    pub fn records<'a>(&'a self, pipeline: &'a str) -> Records<'a> {
        Records { bus: self, pipeline }
    }

    pub fn catalog(&self) -> Catalog<'_> {
        Catalog { bus: self }
    }

    pub fn stream<'a>(&'a self, name: &'a str) -> Stream<'a> {
        Stream { bus: self, name }
    }

    pub fn control<'a>(&'a self, pipeline: &'a str) -> Control<'a> {
        Control { bus: self, pipeline }
    }

    pub fn late_backlog<'a>(&'a self, pipeline: &'a str) -> LateBacklog<'a> {
        LateBacklog { bus: self, pipeline }
    }

    pub fn members(&self) -> Members<'_> {
        Members { bus: self }
    }

    pub fn time(&self) -> NodeTime<'_> {
        NodeTime { bus: self }
    }
}
