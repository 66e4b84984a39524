//! Starts the program with its agent, and follows it into the child that uses the GPU.
//!
//! The parent runs on under its own cuda-gdb, which we listen to again when the child has ended.

use super::breakpoints::OwnBreakpoints;
use crate::agent::Agent;
use crate::diagnose::unattended;
use crate::report::Report;
use crate::target::gdb::{Gdb, GdbBreakpoint, Subject};
use crate::{Launch, Result, Session, WrongState};
use std::collections::HashMap;
use std::sync::Arc;
use warpdbg_agent::protocol::UNTRACED_PREFIX;

pub(crate) struct Parent {
    gdb: Gdb,
    /// By our numbers.
    breakpoints: HashMap<u32, GdbBreakpoint>,
    own: OwnBreakpoints,
}

impl Session {
    /// With a new agent, since the logs of an earlier run would mislead.
    pub(crate) fn load_program(&mut self, launch: &Launch) -> Result<()> {
        (self.gdb, self.parent) = (None, None);
        self.logged_sources.clear();
        self.agent = Agent::install(launch, |why| self.warn_once(why))?.map(Arc::new);
        let mut launch = launch.clone();
        launch.environment.extend(
            self.agent.iter().flat_map(|agent| agent.environment(&launch)).collect::<Vec<_>>(),
        );
        self.gdb = Some(self.start_gdb(&Subject::Program(&launch))?);
        Ok(())
    }

    /// A run that only looks for a failure has every child leave a dump. Any other debugs the
    /// first child that uses CUDA.
    pub(super) fn expect_children(&self) -> Result<()> {
        let (Some(agent), Some(gdb)) = (&self.agent, &self.gdb) else { return Ok(()) };
        if !self.evidence.watch_calls {
            gdb.watch_for_children(agent.clone());
            return agent.invite(None);
        }
        let dump = agent.folder().join("%p").with_extension(unattended::DUMP_EXTENSION);
        let mut variables = unattended::dump_variables(&dump, &agent.pipes()).into_iter();
        variables.try_for_each(|(name, value)| {
            gdb.console(&format!("set environment {UNTRACED_PREFIX}{name}={}", value.display()))
                .map(drop)
        })
    }

    /// Says whether it could. If not, the child goes on unseen.
    pub(super) fn enter_child(&mut self, pid: u32) -> Result<bool> {
        let agent = self.agent.clone().ok_or(WrongState::NotRunning)?;
        let child = self.start_gdb(&Subject::Child(pid));
        agent.invite(Some(pid))?;
        agent.let_child_go_on(pid);
        let name = agent.log(pid)?.map_or(format!("process {pid}"), |log| log.process());
        let child = match child {
            Ok(child) => child,
            Err(error) => {
                self.report(Report::warning(format!(
                    "{name} uses the GPU, but is not debugged: {error}"
                )));
                return Ok(false);
            }
        };
        self.report(Report::message(format!("Following {name}, which uses the GPU.")));
        let all = self.breakpoints.all.iter_mut();
        self.parent = Some(Parent {
            breakpoints: all.filter_map(|b| Some((b.number, b.in_gdb.take()?))).collect(),
            own: std::mem::take(&mut self.breakpoints.own),
            gdb: self.gdb.replace(child).ok_or(WrongState::NotRunning)?,
        });
        self.set_own_breakpoints()?;
        Ok(true)
    }

    /// Says whether there was a parent to go back to.
    pub(super) fn leave_child(&mut self) -> bool {
        let Some(Parent { gdb, breakpoints, own }) = self.parent.take() else { return false };
        for breakpoint in &mut self.breakpoints.all {
            breakpoint.in_gdb = breakpoints.get(&breakpoint.number).copied();
        }
        (self.gdb, self.breakpoints.own) = (Some(gdb), own);
        true
    }
}
