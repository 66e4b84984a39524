//! Who waits at which barrier, and for whom.

use super::Investigator;
use crate::Result;
use crate::inspect::groups::fold;
use crate::inspect::{every_lane, kernel_arguments};
use crate::report::{Cause, Diagnosis, Group, plural};

impl Investigator<'_> {
    pub(super) fn explain_hang(&self) -> Result<Diagnosis> {
        let machine = self.session.machine()?;
        let lanes = every_lane(machine, &machine.warps(None)?)?;
        let groups = fold(machine, &lanes);
        let (Some(first), Some(largest)) = (lanes.first(), groups.first()) else {
            return self.on_host(Cause::Hang, |site| {
                format!("No kernel is running. The host is in {site}.")
            });
        };
        let thread = self.session.thread(first.thread)?;
        let kernel = thread.kernel().map(|code| code.function.name.to_string());
        let (waiting, running): (Vec<_>, Vec<_>) =
            groups.iter().partition(|group| group.waiting.is_some());
        let count =
            |groups: &[&Group]| plural(groups.iter().map(|group| group.count).sum(), "thread");
        let places = |groups: &[&Group]| {
            let named: Vec<_> = groups.iter().take(3).map(|group| group.site.location()).collect();
            named.join(" and ") + if groups.len() > 3 { " and elsewhere" } else { "" }
        };
        let story = match (waiting.as_slice(), running.as_slice()) {
            ([], _) => format!("{} are still running, at {}", count(&running), places(&running)),
            ([_], []) => {
                format!("all {} stand at the barrier at {}", count(&waiting), places(&waiting))
            }
            (_, []) => {
                format!("{} wait at different barriers, at {}", count(&waiting), places(&waiting))
            }
            _ => format!(
                "{} wait at the barrier at {} for {} at {}",
                count(&waiting),
                places(&waiting),
                count(&running),
                places(&running)
            ),
        };
        let site = waiting.first().map_or(&largest.site, |group| &group.site).clone();
        Ok(Diagnosis {
            cause: Cause::Hang,
            summary: format!("Hang in kernel {}: {story}.", kernel.as_deref().unwrap_or("??")),
            kernel,
            arguments: kernel_arguments(&thread),
            notes: vec![
                "This is one moment. A kernel that is only slow looks the same.".to_owned(),
            ],
            groups,
            ..self.pointing_at(&site)
        })
    }
}
