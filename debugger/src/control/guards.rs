//! Keeps the guards in step with the breakpoints. They are installed at the agent's stop before a
//! launch, so a breakpoint that is set or changed during a kernel is the host's until the next.

use super::breakpoints::Breakpoint;
use super::guard_plan::{Plan, Shortfall, plan};
use super::traces::Recorder;
use super::{BreakRequest, Location};
use crate::target::Machine;
use crate::target::detours::GuardId;
use crate::target::gdb::Gdb;
use crate::{Result, Session};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use warpdbg_agent::protocol::GUARD_STOP;
use warpdbg_cuda::Pc;

/// What has been done at each of a breakpoint's addresses in one process.
#[derive(Default)]
pub(super) struct Guarding {
    sites: BTreeMap<Pc, Site>,
    /// How often they have been retired.
    revision: u32,
    /// In this run, threads may have passed it unseen.
    pub has_filtered: bool,
}

struct Site {
    guard: Option<GuardId>,
    shortfall: Option<Shortfall>,
}

impl Guarding {
    /// Its guards are no longer for this condition, or not in this process.
    pub fn retire(&mut self) {
        self.sites.clear();
        self.revision += 1;
    }
}

impl BreakRequest {
    fn gains_by_guards(&self) -> bool {
        !self.stops() || self.condition.is_some() || !self.selection.is_everything()
    }
}

impl Session {
    fn uses_guards(&self) -> bool {
        self.backend.agent().is_some_and(|agent| agent.installs_guards)
    }

    /// It would stop in the kernel that installs them.
    fn stops_at_launches(&self) -> bool {
        self.breakpoints.enabled().any(|own| own.request.location == Location::Launch)
    }

    /// For the agent's list of stops. It changes whenever a breakpoint needs new guards.
    pub(super) fn guard_stop(&self) -> Option<u64> {
        let mut wanting =
            self.breakpoints.enabled().filter(|own| own.request.gains_by_guards()).peekable();
        wanting.peek().filter(|_| {
            self.uses_guards() && !self.stops_at_launches() && !self.breakpoints.is_stepping_host
        })?;
        let mut hasher = DefaultHasher::new();
        wanting.for_each(|own| (own.number, own.guarding.revision).hash(&mut hasher));
        Some(GUARD_STOP | hasher.finish())
    }

    /// At the agent's stop before a launch.
    pub(super) fn install_guards(&mut self) -> Result<()> {
        let Some(gdb) = self.backend.gdb().filter(|_| self.guard_stop().is_some()) else {
            return Ok(());
        };
        if !gdb.accept_guard_offer()? {
            return Ok(());
        }
        let (mut made, mut recorders) = (Vec::new(), Vec::new());
        for breakpoint in self.breakpoints.enabled().filter(|own| own.request.gains_by_guards()) {
            let mut addresses = breakpoint.binding(Some(gdb)).addresses;
            addresses.retain(|pc| !breakpoint.guarding.sites.contains_key(pc));
            made.extend(addresses.into_iter().filter_map(|pc| {
                Some((breakpoint.number, pc, self.guard(gdb, breakpoint, pc, &mut recorders)?))
            }));
        }
        if !recorders.is_empty() {
            gdb.use_trace_buffer()?;
        }
        gdb.send_guards()?;
        self.breakpoints.recorders.extend(recorders);
        for (number, pc, site) in made {
            let guarding = &mut self.breakpoints.get_mut(number)?.guarding;
            guarding.has_filtered |= site.guard.is_some();
            guarding.sites.insert(pc, site);
        }
        Ok(())
    }

    /// `None` in host code.
    fn guard(
        &self,
        gdb: &Gdb,
        breakpoint: &Breakpoint,
        site: Pc,
        recorders: &mut Vec<Recorder>,
    ) -> Option<Site> {
        let (image, room, request) = (gdb.image_at(site)?, gdb.guard_room()?, &breakpoint.request);
        let tag = u16::try_from(self.breakpoints.recorders.len() + recorders.len()).ok();
        // A record does not say which launch it is from.
        let outlet = gdb.trace_buffer().zip(tag).filter(|_| breakpoint.launch.is_none());
        let planned = plan(&image, site, request, room, outlet, Some(&self.caches.argument_names));
        let installed = planned.and_then(|Plan { detour, shortfall, inputs }| {
            if gdb.breakpoints_at(site) > 1
                || detour.patches.iter().any(|own| gdb.breakpoints_at(own.at) > 0)
            {
                return Err(Shortfall::Neighbour);
            }
            let guard = gdb.add_guard(detour).ok_or(Shortfall::Full)?;
            let (breakpoint, request) = (breakpoint.number, request.clone());
            recorders.extend(inputs.map(|inputs| Recorder {
                breakpoint,
                request,
                image,
                site,
                inputs,
            }));
            Ok(Site { guard: Some(guard), shortfall })
        });
        Some(installed.unwrap_or_else(|why| Site { guard: None, shortfall: Some(why) }))
    }

    /// Before each motion.
    pub(super) fn name_wanted_guards(&self) {
        let Some(gdb) = self.backend.gdb() else { return };
        let mut wanted = Vec::new();
        for breakpoint in self.breakpoints.enabled().filter(|own| !own.guarding.sites.is_empty()) {
            // Where it is not inserted now, its guard could hide another breakpoint.
            let addresses = breakpoint.binding(Some(gdb)).addresses;
            wanted
                .extend(addresses.iter().filter_map(|pc| breakpoint.guarding.sites.get(pc)?.guard));
        }
        gdb.want_guards(wanted);
    }

    /// For each breakpoint that could have guards, where its threads are judged.
    pub(crate) fn guard_notes(&self, numbers: &[u32]) -> Vec<String> {
        let wanting = self
            .breakpoints
            .enabled()
            .filter(|own| numbers.contains(&own.number))
            .filter(|own| own.request.gains_by_guards() && self.uses_guards());
        wanting.map(|own| format!("Breakpoint {} {}.", own.number, self.guard_note(own))).collect()
    }

    fn guard_note(&self, breakpoint: &Breakpoint) -> String {
        let has_guards = self.backend.gdb().is_some_and(|gdb| gdb.guard_room().is_some());
        let sites = || breakpoint.guarding.sites.values().filter(|_| has_guards);
        match (sites().any(|own| own.guard.is_some()), sites().find_map(|own| own.shortfall.as_ref())) {
            (true, None) => "runs on the GPU".to_owned(),
            (true, Some(why)) => format!("runs on the GPU in part: {why}"),
            (false, Some(why)) => format!("runs on the host: {why}"),
            (false, None) if self.stops_at_launches() => "runs on the host, because of `break launch`".to_owned(),
            (false, None) => "has no guard yet: one is installed before a launch, in a program with one context on an sm_90 GPU".to_owned(),
        }
    }
}
