//! Names resolve as they do without the agent, and the agent still sees each call.

use super::{DRIVER, compile, launches, with_agent};
use crate::support::*;
use std::process::Command;
use std::sync::LazyLock;
use warpdbg_agent::log::Journal;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut all = crate::trials![&[Need::Tool("cc")];
        a_weak_reference_to_the_driver_stays_null,
        a_variable_may_bear_a_drivers_name,
        dlsym_searches_its_callers_scope,
        each_nvrtc_keeps_its_callers,
    ];
    all.extend(crate::trials![&[Need::Tool("cc"), Need::Python("ctypes")]; daemon_threads_may_launch_as_python_ends]);
    all
}

static HOST: LazyLock<String> =
    LazyLock::new(|| compile("loading.c", "host", &["-DHOST", "-fPIE", "-pie"]));
static PLUGIN: LazyLock<String> = LazyLock::new(|| library("plugin.so", &["-DPLUGIN", &DRIVER]));

fn library(name: &str, flags: &[&str]) -> String {
    compile("loading.c", name, &[&["-shared", "-fPIC"], flags].concat())
}

/// Runs the host with these libraries, and returns what it prints both with and without the agent.
fn same_output(libraries: &[&str]) -> (String, Option<Journal>) {
    let bare = succeed(Command::new(&*HOST).args(libraries));
    let (watched, journal) = with_agent(Command::new(&*HOST).args(libraries));
    assert_eq!(watched.stdout, bare.stdout);
    (bare.stdout, journal)
}

fn a_weak_reference_to_the_driver_stays_null() {
    assert_eq!(same_output(&[]), ("weak 0, default 0\n".to_owned(), None));
}

fn a_variable_may_bear_a_drivers_name() {
    LazyLock::force(&DRIVER);
    let (_, journal) = same_output(&[&library("variable.so", &["-DVARIABLE"])]);
    assert!(journal.is_some(), "cuInit was not seen");
}

fn dlsym_searches_its_callers_scope() {
    let (printed, journal) = same_output(&[&PLUGIN]);
    assert_says(&printed, "cuStreamEndCapture: default 1");
    assert_says(&printed, "one address: 1");
    // The first launch is made by a constructor.
    assert_eq!(launches(&journal.unwrap()), [("plugged", 1), ("plugged", 2)]);
}

fn each_nvrtc_keeps_its_callers() {
    let [older, newer] = [12, 13].map(|version| {
        // As in the real library, each symbol's version is the library's name.
        let name = format!("libnvrtc.so.{version}");
        let versioned = format!("-Wl,--default-symver,-soname,{name}");
        library(&name, &[&format!("-DNVRTC={version}"), &versioned])
    });
    let (printed, journal) =
        same_output(&[&older, &library("nvrtc_user.so", &["-DNVRTC_USER", &newer])]);
    assert!(printed.contains("compiled by 13"), "{printed}");
    assert_eq!(journal.unwrap().sources[0].name, "k.cu");
}

fn daemon_threads_may_launch_as_python_ends() {
    for _ in 0..5 {
        // In development mode, Python overwrites the memory that it frees.
        let mut python = Command::new("python3");
        python.args(["-X", "dev"]).arg(source("daemon.py")).arg(&*PLUGIN);
        let journal = with_agent(&mut python).1.unwrap();
        let lines =
            Vec::from_iter(journal.stacks.values().flatten().map(|frame| u64::from(frame.line)));
        // A log that was rewritten after the interpreter's end has only that time's stacks.
        let is_rewritten = journal.launches.front().is_some_and(|launch| launch.number > 1);
        assert!(lines.contains(&line_of("daemon.py", "# launches")) || is_rewritten, "{lines:?}");
    }
}
