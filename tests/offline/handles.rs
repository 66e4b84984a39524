//! The value handles that the front ends draw.

use crate::support;
use std::sync::Arc;
use warpdbg_debugger::control::FocusRequest;
use warpdbg_debugger::cuda::Space;
use warpdbg_debugger::inspect::{MemoryAddress, Scope, ValueHandle};
use warpdbg_debugger::target::Interrupt;
use warpdbg_debugger::{Debuggee, Options, Session};

fn open(dump: &str) -> Session {
    let target = Debuggee::Dump(support::dump(dump).into());
    Session::open(target, Options::default(), Arc::new(drop), Interrupt::default()).unwrap()
}

fn named(handles: Vec<ValueHandle>, name: &str) -> Option<ValueHandle> {
    handles.into_iter().find(|handle| handle.variable().name == name)
}

#[test]
fn an_array_comes_a_page_at_a_time() {
    let mut session = open("types_G");
    session.control.select_frame(1).unwrap();
    let at = session.inspect().viewpoint().unwrap();
    let big = ValueHandle::new(session.inspect().evaluate_text(at, "big").unwrap(), at);
    assert_eq!(big.length(), Some(300));
    let page = big.children(&session.inspect(), 298..400).unwrap();
    let shown = |handle: &ValueHandle| {
        format!("{} {}", handle.variable().name, handle.variable().reading.brief())
    };
    assert_eq!(page.iter().map(shown).collect::<Vec<_>>(), ["[298] 88804", "[299] 89401"]);
    let again = session.inspect().value_at(at, page[1].path().unwrap()).unwrap();
    assert_eq!(again.reading, page[1].variable().reading);
    assert!(big.children(&session.inspect(), 300..400).unwrap().is_empty());
}

#[test]
fn shared_memory_is_a_scope_of_its_own() {
    let mut session = open("types_G");
    session.control.select_frame(1).unwrap();
    let scope =
        |scope| session.inspect().scope(scope, session.inspect().viewpoint().unwrap()).unwrap();
    let tile = named(scope(Scope::Shared), "tile").unwrap();
    assert!(matches!(tile.address(&session.inspect()), Some(MemoryAddress::Gpu(Space::Shared, _))));
    assert!(named(scope(Scope::Globals), "tile").is_none());
}

#[test]
fn lanes_are_those_of_the_handles_own_warp() {
    let mut session = open("net_G.line31");
    let first =
        session.inspect().scope(Scope::Locals, session.inspect().viewpoint().unwrap()).unwrap();
    let me = named(first, "me").unwrap();
    let before = me.lanes(&session.inspect()).unwrap().unwrap();
    session
        .control
        .focus_gpu(FocusRequest { warp: Some(before.warp ^ 1), ..Default::default() })
        .unwrap();
    let focus = session.inspect().focus;
    assert_eq!(me.lanes(&session.inspect()).unwrap().unwrap().warp, before.warp);
    assert_eq!(session.inspect().focus, focus);
}
