//! A device that has forked can take no more of the cloud's releases, and all that it sends goes to a late backlog.
//!
//! So it delivers what it has, and joins again as if it were new. Only its rules' state is lost, which the inlets report.
//! A fog is left to people, since it cannot stop devices from bringing it more.

use garoa_plan::{Layer, Rollout};

use crate::{Controller, Task};

impl Controller {
    /// True while it stops and clears the pipeline, which it does only with nothing left to deliver.
    pub(crate) fn rejoin(&mut self, rollout: Rollout) -> bool {
        let copied = self.said_by_cloud().and_then(|it| it.forked.get(self.node.as_str()));
        let is_due = self.layer == Layer::Device
            && self.course.is_mended
            && rollout.is_at_rest()
            && self.next.is_none();
        let is_forked = is_due && copied.is_some() && copied == self.committed().map(|it| &it.digest);
        // Its sources stay open while a backlog goes, and open again if the link fails.
        let last_flush = Task::Flush { is_closed: true };
        let is_closing = is_forked
            && self.agenda.failure(&last_flush).is_none()
            && self.agenda.want(Task::Flush { is_closed: false });
        if std::mem::replace(&mut self.course.is_closing, is_closing) && !is_closing {
            self.course.is_mended = false;
        }
        self.course.is_clearing |=
            is_closing && self.agenda.want(Task::Close(rollout)) && self.agenda.want(last_flush);
        if self.course.is_clearing
            && self.agenda.want(Task::Assign(Vec::new()))
            && self.agenda.want(Task::Clear)
        {
            self.next.get_or_insert(None);
        }
        self.course.is_clearing
    }
}
