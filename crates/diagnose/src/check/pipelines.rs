//! Puts findings about asynchronous work, mbarriers and clusters in words.

use super::findings::{FindingWriter, verb};
use warpdbg_interp::check::{AsyncWork, Hazard, Location, Region, WaitFault};
use warpdbg_interp::{Access, BadAccess, EndlessWait, ThreadIndex, Violation};
use warpdbg_ptx::syntax::Space;
use warpdbg_report::{Finding, Mbarrier, Participant, describe_indirection};

fn noun(work: AsyncWork) -> &'static str {
    if work == AsyncWork::Copy { "copy" } else { "wgmma" }
}

fn participle(access: Access) -> &'static str {
    if access == Access::Read { "reading" } else { "writing" }
}

impl FindingWriter<'_> {
    /// Returns the name of the mbarrier at a shared address.
    fn mbarrier_name(&self, address: u64) -> String {
        let (launch, size) = (self.start.launch(), 8);
        let variables =
            launch.program().layout().shared_variables().iter().map(|(name, start, bytes)| {
                Region::new(
                    name,
                    *start..if *bytes == 0 { launch.shared_bytes() } else { start + bytes },
                )
            });
        let region = variables.rev().find(|region| region.bytes.contains(&address));
        self.name(&Location { space: Space::Shared, address, size, region, argument: None })
    }

    fn wait_in_words(&self, fault: &WaitFault) -> String {
        let at =
            fault.stack().map(|stack| self.pipeline_site(stack).location()).unwrap_or_default();
        match fault {
            WaitFault::Missing => "No wait covers it.".into(),
            WaitFault::Late(_) => format!("The wait for it comes only later, at {at}."),
            WaitFault::OtherThread(_) => format!(
                "The wait at {at} covers it, but nothing orders this access after that wait."
            ),
            WaitFault::OtherPhase(_) => format!(
                "The last wait, at {at}, was for an earlier phase of its mbarrier: a wait is missing, or has the wrong parity."
            ),
            WaitFault::OtherMbarrier { waited, signalled, .. } => format!(
                "It signals the mbarrier at {}, but the last wait, at {at}, was for that at {}.",
                self.mbarrier_name(*signalled),
                self.mbarrier_name(*waited)
            ),
            WaitFault::LeftPending(_) => format!("The wait at {at} leaves its group in flight."),
            WaitFault::Uncommitted(_) => format!(
                "The wait at {at} does not cover it, since nothing had committed it to a group."
            ),
            WaitFault::OnlyForSource(_) => {
                format!("The wait at {at} has .read, so it is only for the copy's source.")
            }
        }
    }

    pub fn hazard_in_words(
        &self,
        hazard: &Hazard,
        Finding { party, other, .. }: &Finding,
    ) -> String {
        let (who, at) = (party.who(), party.site.location());
        let other = other.as_ref().map(|other| (other.who_beside(party), other.site.location()));
        let (them, there) = other.unwrap_or_default();
        let wait = hazard.wait().map(|wait| self.wait_in_words(wait)).unwrap_or_default();
        match hazard {
            Hazard::InFlight { place, accesses: [first, second], by, work, .. } => {
                let subject = by.map_or(who.clone(), |by| format!("a {} of {who}", noun(by)));
                format!(
                    "In flight: {subject} {} {} at {at}, while the {} that {them} issued at {there} may still be {} it. {wait}",
                    verb(*first),
                    self.name(place),
                    noun(*work),
                    participle(*second)
                )
            }
            Hazard::Accumulator(_) => format!(
                "In flight: {who} uses an accumulator at {at}, while the wgmma at {there} may still be writing it. {wait}"
            ),
            Hazard::UnorderedStore { place, work } => format!(
                "Too early: a {} of {who} reads {} at {at}, which {them} stores at {there}. Nothing orders the two.",
                noun(*work),
                self.name(place)
            ),
            Hazard::NoProxyFence { place, work } => format!(
                "No proxy fence: a {} of {who} reads {} at {at}, which {them} stored at {there}. A fence.proxy.async must lie between the two.",
                noun(*work),
                self.name(place)
            ),
            Hazard::Swizzle { place, read, written } => format!(
                "Wrong swizzle: a wgmma of {who} reads {} with {read} at {at}, but the copy at {there} wrote it with {written}.",
                self.name(place)
            ),
            Hazard::OverwrittenMbarrier(place) => format!(
                "Live mbarrier: {who} writes {} at {at}, where {them} made an mbarrier at {there}. Without an mbarrier.inval first, a GPU may spoil those bytes.",
                self.name(place)
            ),
            Hazard::OwnerMayExit { place, access, owner } => format!(
                "Early exit: {who} {} {} of block {} at {at}, and nothing keeps that block from exiting first.",
                verb(*access),
                self.name(place),
                self.launch
                    .setup
                    .thread(ThreadIndex { block: *owner, rank: 0 })
                    .coordinates()
                    .block
                    .brief()
            ),
            Hazard::OutlivesBlock { place, access, .. } => format!(
                "Early exit: the copy that {who} issued at {at} may still be {} {} when the block that has it exits. {wait}",
                participle(*access),
                self.name(place)
            ),
        }
    }

    /// Describes a bad access whose address a tensor map, a descriptor or `mapa` has made.
    pub fn indirect_access_in_words(
        &self,
        place: &Location,
        bad: &BadAccess,
        party: &Participant,
    ) -> String {
        let start = format!(
            "{} {} {} at {}",
            party.who(),
            verb(bad.access),
            self.name(place),
            party.site.location()
        );
        let text = match bad.violation {
            Violation::ExitedBlock(member) => {
                format!(
                    "Early exit: {start}, in the block of rank {member} in its cluster, which has exited."
                )
            }
            Violation::AbsentBlock(member) => {
                format!(
                    "Out of bounds: {start}, in the block of rank {member}, which its cluster does not have."
                )
            }
            Violation::Misaligned => format!("Misaligned: {start}."),
            _ => format!("Out of bounds: {start}, {}.", Self::overrun(place)),
        };
        let indirection =
            bad.through.as_ref().map(|through| describe_indirection(through, bad.size));
        Vec::from_iter([text].into_iter().chain(indirection)).join(" ")
    }

    pub fn endless_wait_in_words(&self, wait: &EndlessWait, party: &Participant) -> String {
        let (name, state) = (self.mbarrier_name(wait.address), Mbarrier::from(wait.barrier));
        let note = warpdbg_report::Note::EndlessWait { name, state };
        format!(
            "Endless wait: {} waits at {}, and no thread can move. {note}",
            party.who(),
            party.site.location()
        )
    }
}
