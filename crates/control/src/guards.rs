//! Keeps the guards in step with the breakpoints. They are installed at the agent's stop before a
//! launch, so a breakpoint that is set or changed during a kernel is the host's until the next.

use crate::breakpoints::Breakpoint;
use crate::guard_plan::{Plan, Shortfall, plan};
use crate::sites::GuardSite;
use crate::traces::Recorder;
use crate::{BreakRequest, Controller};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use warpdbg_agent::protocol::GUARD_STOP;
use warpdbg_cuda::Pc;
use warpdbg_report::Result;
use warpdbg_target::Guards;

impl BreakRequest {
    fn gains_by_guards(&self) -> bool {
        !self.stops() || self.condition.is_some() || !self.selection.is_everything()
    }
}

impl Controller {
    /// Returns the enabled breakpoints that guards would make quicker.
    fn guardable(&self) -> impl Iterator<Item = &Breakpoint> {
        self.breakpoints.enabled().filter(|breakpoint| breakpoint.request.gains_by_guards())
    }

    /// Has all guards compiled again, since another inferior has been selected.
    pub(crate) fn retire_guards(&mut self) {
        self.inferior.sites.guards.clear();
        self.breakpoints.iter_mut().for_each(|breakpoint| breakpoint.guard_revision += 1);
    }

    /// Returns the word that makes the agent stop before its next launch, for guards to be installed.
    /// The result changes whenever a breakpoint needs new guards.
    pub(crate) fn guard_stop(&self) -> Option<u64> {
        self.target().guards().and(self.guardable().next())?;
        // `break launch` would stop in the kernel that installs them.
        if self.breakpoints.stops_at_every_launch() || self.inferior.run.is_stepping_host {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        self.guardable().for_each(|breakpoint| {
            (breakpoint.number, breakpoint.guard_revision).hash(&mut hasher)
        });
        Some(GUARD_STOP | hasher.finish())
    }

    /// At the agent's stop before a launch, compiles the guards that are missing, and hands them over.
    pub(crate) fn install_guards(&mut self) -> Result<()> {
        let Some(guards) = self.guard_stop().and(self.target().guards()) else { return Ok(()) };
        if !guards.accept_offer()? {
            return Ok(());
        }
        let (mut made, mut recorders) = (Vec::new(), Vec::new());
        for breakpoint in self.guardable() {
            let known = self.inferior.sites.guards.get(&breakpoint.number);
            let mut addresses = self.inferior.binding(breakpoint.number).addresses;
            addresses.retain(|pc| known.is_none_or(|known| !known.contains_key(pc)));
            made.extend(addresses.into_iter().filter_map(|pc| {
                Some((breakpoint.number, pc, self.guard(guards, breakpoint, pc, &mut recorders)?))
            }));
        }
        guards.send(!recorders.is_empty())?;
        self.inferior.sites.recorders.extend(recorders);
        for (number, pc, site) in made {
            tracing::debug!(number, %pc, shortfall = ?site.shortfall, "compiled a guard");
            self.breakpoints.get_mut(number)?.traffic.was_guarded |= site.guard.is_some();
            self.inferior.sites.guards.entry(number).or_default().insert(pc, site);
        }
        Ok(())
    }

    /// Compiles the guard for one address of a breakpoint. Returns `None` in host code.
    fn guard(
        &self,
        guards: &dyn Guards,
        breakpoint: &Breakpoint,
        site: Pc,
        recorders: &mut Vec<Recorder>,
    ) -> Option<GuardSite> {
        let (image, room) = (self.target().process()?.image_at(site)?, guards.room()?);
        let Breakpoint { number, request, .. } = breakpoint;
        let tag = u16::try_from(self.inferior.sites.recorders.len() + recorders.len()).ok();
        // A record does not say which launch it is from.
        let outlet = guards.trace_buffer().zip(tag).filter(|_| request.launch.is_none());
        let planned = plan(&image, site, request, room, outlet, Some(&self.caches.argument_names));
        let installed = planned.and_then(|Plan { detour, shortfall, inputs }| {
            if guards.breakpoints_at(site) > 1
                || detour.patches.iter().any(|patch| guards.breakpoints_at(patch.at) > 0)
            {
                return Err(Shortfall::Neighbour);
            }
            let guard = guards.add(detour).ok_or(Shortfall::Full)?;
            let (breakpoint, request) = (*number, request.clone());
            let recorder = |inputs| Recorder { breakpoint, request, image, site, inputs };
            recorders.extend(inputs.map(recorder));
            Ok(GuardSite { guard: Some(guard), shortfall })
        });
        Some(installed.unwrap_or_else(|why| GuardSite { guard: None, shortfall: Some(why) }))
    }

    /// Tells the process which guards to switch on for the next resumption.
    pub(crate) fn name_wanted_guards(&self) {
        let Some(guards) = self.target().guards() else { return };
        let mut wanted = Vec::new();
        for &Breakpoint { number, .. } in self.breakpoints.enabled() {
            let Some(sites) = self.inferior.sites.guards.get(&number) else { continue };
            // Where the breakpoint is not inserted now, its guard could hide another.
            let addresses = self.inferior.binding(number).addresses;
            wanted.extend(addresses.iter().filter_map(|pc| sites.get(pc)?.guard));
        }
        guards.want(wanted);
    }

    /// Says of each of these breakpoints that could have guards where its threads are tested.
    pub fn guard_notes(&self, numbers: &[u32]) -> Vec<String> {
        let Some(guards) = self.target().guards() else { return Vec::new() };
        let listed = self
            .guardable()
            .map(|breakpoint| breakpoint.number)
            .filter(|number| numbers.contains(number));
        listed
            .map(|number| format!("Breakpoint {number} {}.", self.guard_note(guards, number)))
            .collect()
    }

    fn guard_note(&self, guards: &dyn Guards, number: u32) -> String {
        let known = self.inferior.sites.guards.get(&number).filter(|_| guards.room().is_some());
        let sites = || known.into_iter().flat_map(BTreeMap::values);
        match (sites().any(|site| site.guard.is_some()), sites().find_map(|site| site.shortfall.as_ref())) {
            (true, None) => "runs on the GPU".to_owned(),
            (true, Some(why)) => format!("runs on the GPU in part: {why}"),
            (false, Some(why)) => format!("runs on the host: {why}"),
            (false, None) if self.breakpoints.stops_at_every_launch() => "runs on the host, because of `break launch`".to_owned(),
            (false, None) => "has no guard yet: one is installed before a launch, in a program with one context on an sm_90 GPU".to_owned(),
        }
    }
}
